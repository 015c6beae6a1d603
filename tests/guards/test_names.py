"""A job's name and a person's are free text. They stay text wherever they go."""

import csv
import io

import pytest
from django.core import mail
from django.utils.html import escape

from accounts.base.errors import Refused
from accounts.base.paths import clean_name
from accounts.notices.outbox import deliver_due, notify
from accounts.people import change_person
from budgets.files.sheets import csv_bytes

NAMES = ['"><i id=odd>', "' id='odd", "=SUM(1,2)", "--help", "one\r\nBcc: odd@lab.example"]


@pytest.mark.parametrize("name", NAMES)
def test_an_odd_name_stays_text_in_pages_exports_and_mail(lab, tree, ana, olga, client, settings, name):
    with pytest.raises(Refused):
        clean_name(name)
    line = " ".join(name.split())
    change_person(actor=olga, person=ana, name=name, email="ana@lab.example", is_trusted=True)
    lab.add_node()
    job = lab.start(tree.pretraining, person=ana, name=line)

    client.force_login(olga)
    for path in ("/queue/", f"/jobs/{job.pk}/", "/admin/scheduling/job/", "/admin/accounts/person/"):
        page = client.get(path).text
        assert escape(line) in page, path
        assert line == escape(line) or line not in page, path

    _, (cell,) = csv.reader(io.StringIO(csv_bytes(["name"], [[name]]).decode("utf-8-sig"), newline=""))
    assert cell == (f"'{name}" if name[0] in "=-" else name)

    settings.EMAIL_HOST = "the test's outbox"
    notify(key="odd", kind="job.ended", people=[ana], subject=name, body=name)
    deliver_due()
    letter = mail.outbox[-1].message()
    assert (letter["Subject"], letter["Bcc"], letter.get_content_type()) == (
        f"[gpufund] {line}",
        None,
        "text/plain",
    )
