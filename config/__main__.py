import sys

from config.cli import main

sys.argv[0] = "refdesk"
main()
