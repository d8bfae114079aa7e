import sys

from cgu_domainbed.cli import main

sys.exit(main())
