"""The CPU device, which runs `.cu` files thread by thread on the emulator in `cuda/emulator/`."""
