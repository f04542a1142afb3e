"""Python imports this at start-up, in each process that has this folder on its PYTHONPATH."""

import os

from tests import stand_in

if cards := os.environ.get(stand_in.CARDS_VARIABLE):
    stand_in.install(cards)
