"""The routes for pools, their capacity, moves in the tree, and the ledger."""

from functools import partial
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet, ReadOnlyModelViewSet

from accounts.api.auth import actor_of
from accounts.api.filters import by_account, by_name, by_person, filter_set
from accounts.api.plumbing import validated
from accounts.api.tree import AccountView
from accounts.visibility import within_reach
from budgets.api import serializers
from budgets.ledger.paging import LedgerPages
from budgets.models import Capacity, LedgerEntry, Pool
from budgets.models.ledger import Subtotal
from budgets.pools import add_pool, find_pool, set_rules
from budgets.shares.reorganise import move_account


class PoolViewSet(ReadOnlyModelViewSet[Pool]):
    """Everyone sees the pools and their settings. Only an operator changes them."""

    queryset = Pool.objects.all()
    serializer_class = serializers.PoolSerializer
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def get_object(self) -> Pool:
        return find_pool(self.kwargs["name"])

    @extend_schema(request=serializers.NewPoolSerializer)
    def create(self, request: Request) -> Response:
        body = validated(serializers.NewPoolSerializer, request.data)
        return Response(self.get_serializer(add_pool(actor=actor_of(request), **body)).data, 201)

    @extend_schema(request=serializers.PoolChangeSerializer)
    def partial_update(self, request: Request, name: str) -> Response:
        """Change the settings that are named: all of them or none."""
        body = validated(serializers.PoolChangeSerializer, request.data)
        set_rules(actor=actor_of(request), pool=self.get_object(), **body)
        return self.retrieve(request)


class CapacityViewSet(ListModelMixin, GenericViewSet[Capacity]):
    """The stretches of time in which a pool's size and health did not change."""

    queryset = Capacity.objects.select_related("pool")
    serializer_class = serializers.CapacitySerializer
    filterset_class = filter_set(pool=by_name("pool", find_pool))


class MoveViewSet(AccountView):
    @extend_schema(request=serializers.MoveSerializer)
    @action(["POST"], detail=True)
    def move(self, request: Request, pk: str) -> Response:
        """Give the account a new parent or name. It keeps its percentage in every pool."""
        account, body = self.get_object(), validated(serializers.MoveSerializer, request.data)
        move_account(actor=actor_of(request), account=account, **body)
        return Response(self.get_serializer(account).data)


class LedgerViewSet(ListModelMixin, GenericViewSet[LedgerEntry]):
    """The entries of the accounts that your roles reach, in the order in which they were booked."""

    queryset = LedgerEntry.objects.select_related("pool", "account", "person", "author").order_by("id")
    serializer_class = serializers.LedgerEntrySerializer
    filterset_class = filter_set(pool=by_name("pool", find_pool), account=by_account(), person=by_person())

    def get_queryset(self) -> QuerySet[LedgerEntry]:
        return within_reach(super().get_queryset(), actor_of(self.request))

    def paginate_queryset(self, queryset: Any) -> Any:
        subtotals: Any = within_reach(Subtotal.objects.all(), actor_of(self.request))
        paging: Any = self.paginator
        paging.django_paginator_class = partial(LedgerPages, subtotals=self.filter_queryset(subtotals))
        return super().paginate_queryset(queryset)
