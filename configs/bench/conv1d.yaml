# Plain one-dimensional convolution. Short filters are bound by memory, and long ones by arithmetic.
kind: conv1d
baseline: naive
matrix:
  - {dtype: float32, batch: 16, length: [65536, 1572864], taps: 5}
  - {dtype: auto, batch: 16, length: 3145728, taps: 5}
  - {dtype: auto, batch: 4, length: 1048576, taps: 63}
  - {dtype: [float32, auto], batch: 4, length: 1048576, taps: 2047}
emulated:
  - {dtype: float32, batch: 2, length: [4096, 16384, 65536], taps: 5}
  - {dtype: auto, batch: 2, length: 4096, taps: 257}
