"""The entry point of ``python -m djoin``."""

from djoin.cli import main

if __name__ == "__main__":
    main()
