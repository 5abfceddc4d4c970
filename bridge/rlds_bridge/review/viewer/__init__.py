"""The viewer's page and scripts, which `review/page.py` joins."""
