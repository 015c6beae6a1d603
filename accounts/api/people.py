"""The routes for people, their roles and their tokens."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action, api_view
from rest_framework.mixins import ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet, ReadOnlyModelViewSet

from accounts import people, tokens
from accounts.api import serializers
from accounts.api.auth import actor_of
from accounts.api.filters import by_account, by_person, filter_set
from accounts.api.plumbing import validated
from accounts.base.errors import Forbidden
from accounts.models import Person, Role, Token
from accounts.tree import find_account
from accounts.visibility import visible_people, visible_roles, visible_tokens


@extend_schema(responses=serializers.PersonSerializer)
@api_view()
def me(request: Request) -> Response:
    """The person who is calling."""
    return Response(serializers.PersonSerializer(actor_of(request)).data)


class PersonView(GenericViewSet[Person]):
    """The base of every route below `people/`, in whichever app it lives."""

    queryset = Person.objects.none()
    serializer_class = serializers.PersonSerializer
    lookup_field = "username"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> QuerySet[Person]:
        return visible_people(actor_of(self.request))

    def get_object(self) -> Person:
        person = people.find_person(self.kwargs["username"])
        if not self.get_queryset().contains(person):
            raise Forbidden(f"{person} has no role in your accounts. Ask an operator.")
        return person


class PersonViewSet(PersonView, ReadOnlyModelViewSet[Person]):
    """Only an operator adds, changes or archives people."""

    @extend_schema(request=serializers.NewPersonSerializer)
    def create(self, request: Request) -> Response:
        details = validated(serializers.NewPersonSerializer, request.data)
        return Response(self.get_serializer(people.add_person(actor=actor_of(request), **details)).data, 201)

    @extend_schema(request=serializers.PersonChangeSerializer)
    def partial_update(self, request: Request, username: str) -> Response:
        person, details = self.get_object(), validated(serializers.PersonChangeSerializer, request.data)
        people.change_person(actor=actor_of(request), person=person, **details)
        return Response(self.get_serializer(person).data)

    @extend_schema(request=serializers.PasswordSerializer, responses={204: None})
    @action(["POST"], detail=True)
    def password(self, request: Request, username: str) -> Response:
        """Set your own password or, as an operator, anyone's."""
        body = validated(serializers.PasswordSerializer, request.data)
        people.set_password(actor=actor_of(request), person=self.get_object(), **body)
        return Response(status=204)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def restore(self, request: Request, username: str) -> Response:
        people.restore_person(actor=actor_of(request), person=self.get_object())
        return self.retrieve(request)


class RoleViewSet(ListModelMixin, GenericViewSet[Role]):
    """A role reaches down the tree. A manager of the account gives and removes it."""

    queryset = Role.objects.none()
    serializer_class = serializers.RoleSerializer
    filterset_class = filter_set(person=by_person(), account=by_account())

    def get_queryset(self) -> QuerySet[Role]:
        return visible_roles(actor_of(self.request))

    def create(self, request: Request) -> Response:
        body = validated(serializers.RoleSerializer, request.data)
        role = people.give_role(
            actor=actor_of(request),
            person=people.find_person(body["person"]),
            account=find_account(body["account"]),
            kind=body["kind"],
        )
        return Response(self.get_serializer(role).data, 201)

    def destroy(self, request: Request, pk: str) -> Response:
        people.remove_role(actor=actor_of(request), role=self.get_object())
        return Response(status=204)


class TokenViewSet(ListModelMixin, GenericViewSet[Token]):
    """Your own tokens or, for an operator, everyone's."""

    queryset = Token.objects.none()
    serializer_class = serializers.TokenSerializer
    filterset_class = filter_set(person=by_person())

    def get_queryset(self) -> QuerySet[Token]:
        return visible_tokens(actor_of(self.request))

    @extend_schema(request=serializers.NewTokenSerializer, responses={201: serializers.IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        actor, body = actor_of(request), validated(serializers.NewTokenSerializer, request.data)
        username = body.pop("person", None)
        secret = tokens.issue_token(
            actor=actor, person=people.find_person(username) if username else actor, **body
        )
        issued = serializers.IssuedTokenSerializer(tokens.find_token(secret), context={"secret": secret})
        return Response(issued.data, 201)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def revoke(self, request: Request, pk: str) -> Response:
        token = self.get_object()
        tokens.revoke_token(actor=actor_of(request), token=token)
        return Response(self.get_serializer(token).data)
