"""Forms as a browser would send them back."""

from html.parser import HTMLParser

from accounts.base import clock
from budgets.shares.dated import tree_at


class _Inputs(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values = {}

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        is_unticked = attributes.get("type") == "checkbox" and "checked" not in attributes
        if tag == "input" and "name" in attributes and not is_unticked:
            self.values[attributes["name"]] = attributes.get("value", "")


def inputs(response):
    parser = _Inputs()
    parser.feed(response.text)
    return parser.values


def shares(pool, moment=None):
    """By each account's last name."""
    branches = tree_at(pool, moment or clock.now()).branches.values()
    return {each.path.rpartition("/")[2]: each.share for each in branches}
