"""`{{ share|percent }}`."""

from django import template

from budgets.files.percent import format_percent

register = template.Library()
register.filter("percent", format_percent)
