"""The CPU device's second front end: NVIDIA's compiler makes PTX, which is translated to plain C++ here."""
