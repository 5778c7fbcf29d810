"""`python -m jaxbound`."""

import sys

from jaxbound.cli import main

if __name__ == "__main__":
    sys.exit(main())
