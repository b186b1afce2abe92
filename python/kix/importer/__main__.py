import sys

from kix.importer.cli import main

sys.exit(main())
