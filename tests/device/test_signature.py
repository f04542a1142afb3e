from hypothesis import given, settings
from hypothesis import strategies as st

from cupyengine.device.source.signature import read_signature
from cupyengine.device.source.sources import Source

TYPES = {
    "float": "float32",
    "unsigned int": "uint32",
    "long long int": "int64",
    "unsigned long long": "uint64",
    "size_t": "uint64",
    "std::int32_t": "int32",
    "__half": "float16",
    "unsigned char": "uint8",
    "bool": "bool",
}
GAPS = st.sampled_from([" ", "  ", "\n", "\t", " /* a, (b */ ", " // c)\n"])
POINTERS = st.sampled_from(["", "*", "* __restrict__", "* const"])
PARAMETERS = st.lists(st.tuples(st.booleans(), st.sampled_from(sorted(TYPES)), POINTERS, GAPS), max_size=6)


@settings(max_examples=60)
@given(
    PARAMETERS,
    st.sampled_from(["", 'extern "C" ']),
    st.sampled_from(["", "__launch_bounds__((4 * 32), 2)"]),
    GAPS,
)
def test_the_signature_is_read_however_it_is_laid_out(tmp_path_factory, parameters, linkage, bounds, gap):
    declared = [
        f"{'const ' * const}{kind}{space}{star} p{index}"
        for index, (const, kind, star, space) in enumerate(parameters)
    ]
    path = tmp_path_factory.getbasetemp() / "laid_out.cu"
    text = f"{linkage}__global__{gap}void {bounds}{gap}k({f',{gap}'.join(declared)}){gap}{{}}"
    signature = read_signature(Source(path, text, {}), "k")
    assert signature.extern_c == bool(linkage)
    assert [(p.name, p.dtype.name, p.pointer) for p in signature.parameters] == [
        (f"p{index}", TYPES[kind], bool(star)) for index, (_, kind, star, _) in enumerate(parameters)
    ]
