"""The entry point of `python -m lookback`."""

from lookback.cli import main

if __name__ == "__main__":
    main()
