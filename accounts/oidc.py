"""The talk with an OpenID Connect provider: the code flow with PKCE, by Authlib."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from accounts.base.errors import Refused
from accounts.base.paths import clean_text
from accounts.sso import Claims

log = logging.getLogger(__name__)

TIMEOUT_S = 10


def send_to_provider(request: HttpRequest, callback_path: str) -> HttpResponse:
    with _provider() as provider:
        response: HttpResponse = provider.authorize_redirect(request, settings.SITE_URL + callback_path)
        return response


def claims_from_provider(request: HttpRequest) -> Claims:
    """What the provider says of whoever it sent back, once signature, issuer, audience and nonce hold."""
    expected = {
        "iss": {"essential": True, "values": [settings.OIDC_ISSUER]},
        "aud": {"essential": True, "values": [settings.OIDC_CLIENT_ID]},
    }
    with _provider() as provider:
        token = provider.authorize_access_token(request, claims_options=expected)
        if "id_token" not in token:
            raise ValueError("it sent no ID token")
        said = dict(token["userinfo"])
        if settings.OIDC_GROUPS_CLAIM not in said and provider.server_metadata.get("userinfo_endpoint"):
            said = dict(provider.userinfo(token=token)) | said
    return _read(said)


def _read(said: Mapping[str, Any]) -> Claims:
    subject, name, email, username = (
        str(said.get(key) or "") for key in ("sub", "name", "email", "preferred_username")
    )
    if not subject or clean_text(subject, "provider's id for you", 255) != subject:
        raise Refused("The provider gave no usable id for you. Tell an operator.")
    groups = said.get(settings.OIDC_GROUPS_CLAIM) or []
    names = frozenset(map(str, groups if isinstance(groups, list) else [groups]))
    return Claims(settings.OIDC_ISSUER, subject, username or email or subject, name, email, names)


@contextmanager
def _provider() -> Iterator[Any]:
    try:
        from authlib.common.errors import AuthlibBaseError
        from authlib.integrations.django_client import OAuth
    except ImportError:
        raise Refused("Single sign-on needs Authlib. Install gpufund with its extra `oidc`.") from None
    try:
        yield OAuth().register(
            "provider",
            client_id=settings.OIDC_CLIENT_ID,
            client_secret=settings.OIDC_CLIENT_SECRET or None,
            server_metadata_url=f"{settings.OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": f"openid {settings.OIDC_SCOPES}",
                "code_challenge_method": "S256",
                "default_timeout": TIMEOUT_S,
            },
        )
    except (AuthlibBaseError, OSError, ValueError, KeyError, RuntimeError) as error:
        log.warning("Single sign-on failed: %r", error)
        raise Refused(
            "The provider did not confirm who you are. Sign in again. The server's log has the cause."
        ) from None
