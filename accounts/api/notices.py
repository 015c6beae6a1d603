"""The routes for a person's notices, and for the operators' channels and deliveries."""

from typing import Any

from django.db.models import QuerySet
from django_filters import BooleanFilter, CharFilter
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import GenericViewSet

from accounts.access import require_operator
from accounts.api.auth import actor_of
from accounts.api.filters import filter_set
from accounts.api.plumbing import validated
from accounts.models.notices import Channel, Delivery, Notice
from accounts.notices import inbox
from accounts.tree import find_account


class NoticeSerializer(serializers.Serializer[Notice]):
    id = serializers.IntegerField()
    kind = serializers.CharField()
    subject = serializers.CharField()
    body = serializers.CharField()
    link = serializers.CharField(help_text="A path on this site.")
    account = serializers.CharField(allow_null=True)
    created_at = serializers.DateTimeField()
    read_at = serializers.DateTimeField(allow_null=True)


class ReadSerializer(serializers.Serializer[Any]):
    up_to = serializers.IntegerField(min_value=0, max_value=2**63 - 1, help_text="The newest one's id.")


class PreferencesSerializer(serializers.Serializer[Any]):
    wants_email = serializers.BooleanField()


class ChannelSerializer(serializers.Serializer[Channel]):
    id = serializers.IntegerField(read_only=True)
    name = serializers.CharField()
    address = serializers.CharField(write_only=True, help_text="An apprise URL. It is never shown again.")
    account = serializers.CharField(required=False, allow_null=True, help_text="Null for the whole site.")
    topics = serializers.ListField(child=serializers.CharField(), required=False, help_text="Empty for all.")
    service = serializers.CharField(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)


class DeliverySerializer(serializers.Serializer[Delivery]):
    id = serializers.IntegerField()
    kind = serializers.CharField()
    subject = serializers.CharField()
    person = serializers.CharField(allow_null=True, help_text="Whose email it goes to.")
    channel = serializers.IntegerField(source="channel_id", allow_null=True)
    state = serializers.CharField(help_text="waiting, sent or abandoned.")
    attempts = serializers.IntegerField()
    error = serializers.CharField()
    created_at = serializers.DateTimeField()
    due_at = serializers.DateTimeField(allow_null=True)
    sent_at = serializers.DateTimeField(allow_null=True)


class NoticeViewSet(ListModelMixin, GenericViewSet[Notice]):
    """Your notices, newest first."""

    queryset = Notice.objects.select_related("account")
    serializer_class = NoticeSerializer
    filterset_class = filter_set(unread=BooleanFilter("read_at", "isnull"), kind=CharFilter())

    def get_queryset(self) -> QuerySet[Notice]:
        return super().get_queryset().filter(person=self.request.user.pk)

    @extend_schema(request=ReadSerializer, responses={204: None})
    @action(["POST"], detail=False)
    def read(self, request: Request) -> Response:
        """Mark your notices as read."""
        inbox.mark_read(actor=actor_of(request), **validated(ReadSerializer, request.data))
        return Response(status=204)

    @action(["GET", "PUT"], detail=False, serializer_class=PreferencesSerializer)
    def preferences(self, request: Request) -> Response:
        """Whether your notices also go to your email."""
        if request.method == "PUT":
            inbox.choose_email(actor=actor_of(request), **validated(PreferencesSerializer, request.data))
        return Response(PreferencesSerializer(actor_of(request)).data)


class _OperatorsList(ListModelMixin, GenericViewSet[Any]):
    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        require_operator(actor_of(request))


class ChannelViewSet(_OperatorsList):
    """Chat rooms and webhooks. For operators."""

    queryset = Channel.objects.select_related("account")
    serializer_class = ChannelSerializer

    def create(self, request: Request) -> Response:
        body = validated(ChannelSerializer, request.data)
        account = find_account(path) if (path := body.pop("account", None)) else None
        channel = inbox.add_channel(actor=actor_of(request), account=account, **body)
        return Response(ChannelSerializer(channel).data, 201)

    def destroy(self, request: Request, pk: str) -> Response:
        inbox.remove_channel(actor=actor_of(request), channel=self.get_object())
        return Response(status=204)

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(["POST"], detail=True)
    def test(self, request: Request, pk: str) -> Response:
        """Queue a test message."""
        delivery = inbox.try_channel(actor=actor_of(request), channel=self.get_object())
        return Response(DeliverySerializer(delivery).data, 202)


class DeliveryViewSet(_OperatorsList):
    """What has gone out by email and to channels, or is waiting to, newest first. For operators."""

    queryset = Delivery.objects.select_related("person")
    serializer_class = DeliverySerializer
    filterset_class = filter_set(unsent=BooleanFilter("sent_at", "isnull"))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def retry(self, request: Request, pk: str) -> Response:
        """Try again now."""
        inbox.retry_delivery(actor=actor_of(request), delivery=self.get_object())
        return Response(DeliverySerializer(self.get_object()).data)


router = SimpleRouter()
router.register("notices", NoticeViewSet)
router.register("channels", ChannelViewSet)
router.register("deliveries", DeliveryViewSet)
urlpatterns = router.urls
