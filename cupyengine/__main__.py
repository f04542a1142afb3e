import os
import sys

if __name__ == "__main__":
    # `python -m` searches the current folder first, but nothing there may load unasked.
    if not sys.flags.safe_path and sys.path[:1] == [os.getcwd()]:
        del sys.path[0]
    from cupyengine.cli import main

    main()
