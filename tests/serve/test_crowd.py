"""Two hundred clients at once, of which a third leave, among requests that must be refused."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.serve.answers import GREEDY, ROWS, text_of
from tests.serve.harness import PATIENCE_S, wait_until
from tests.serve.refusals import REFUSALS, TEXT

CLIENTS = 200
LONG = 400


def stay(server, number):
    row, stream, n = ROWS[number % len(ROWS)], number % 2 == 0, 1 + (number % 7 == 0)
    status, reply = server.call(TEXT, GREEDY | {"prompt": row["prompt"], "stream": stream, "n": n})
    texts = [""] * n
    for choice in (choice for chunk in (reply if stream else [reply]) for choice in chunk["choices"]):
        texts[choice["index"]] += choice["text"]
    assert (status, texts) == (200, [text_of(row["output"])] * n)


def leave(server, number):
    """After a few tokens, while it is queued, with no stream, or halfway through its upload."""
    way = number // 3 % 5
    body = GREEDY | {"prompt": ROWS[number % len(ROWS)]["prompt"], "max_tokens": LONG, "stream": way != 3}
    sent = (b'{"prompt": ', {"Content-Length": "99"}) if way == 4 else (body | {"n": 1 + (way == 1)},)
    with closing(server.send(TEXT, *sent)) as connection:
        if way < 3:
            with connection.getresponse() as response:
                assert response.status == 200
                for _ in range(0 if way == 2 else 3):
                    assert response.readline().startswith(b"data: {") and response.readline() == b"\n"


def be_refused(server, case):
    path, body, status, words = case
    found, reply = server.call(path, body)
    assert found == status and words in reply["error"]["message"]


def test_a_crowd_is_answered_and_leaves_no_block_in_use(server):
    def totals():
        outcomes = [server.metric("requests_total", outcome=name) for name in ("answered", "disconnected")]
        return [*outcomes, server.metric("output_tokens_total"), server.metric("steps_total")]

    work = [(stay if number % 3 else leave, number) for number in range(CLIENTS)]
    leavers = sum(act is leave for act, _ in work)
    for place, case in enumerate([*REFUSALS.values()] * 2):
        work.insert(5 * place, (be_refused, case))
    together, before = threading.Barrier(len(work), timeout=PATIENCE_S), totals()

    def visit(act, argument):
        together.wait()
        act(server, argument)

    with ThreadPoolExecutor(len(work)) as pool:
        for visitor in [pool.submit(visit, *item) for item in work]:
            visitor.result()

    wait_until(lambda: sum(totals()[:2]) - sum(before[:2]) >= CLIENTS)
    wait_until(lambda: server.metric("sequences_running") == server.metric("sequences_waiting") == 0)
    assert server.metric("blocks_used") == 0
    answered, disconnected, tokens, steps = (now - was for now, was in zip(totals(), before, strict=True))
    print(f"{answered=} {disconnected=} {tokens=} {steps=}")
    # On a loaded machine, a client may be so slow to leave that it has been answered.
    assert answered + disconnected == CLIENTS and leavers / 2 < disconnected <= leavers
    assert tokens > 2 * steps  # they shared batches
    stay(server, 1)
