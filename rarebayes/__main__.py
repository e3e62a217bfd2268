"""`python -m rarebayes` is the `rarebayes` command."""

from rarebayes.cli import main

main()
