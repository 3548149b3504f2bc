"""The city list as a Django REST Framework viewset on the table of drf_lookup.sql, with token authentication.

As DRF's documentation advises for speed: JSON only, a read-only serializer, cursor paging and lasting connections.
It has the middleware of a new project. Run as a script, it creates its tables and prints a token.
"""

import os

import django
import environ
from django.conf import settings

settings.configure(
    SECRET_KEY=os.urandom(32).hex(),
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "rest_framework", "rest_framework.authtoken"],
    DATABASES={"default": {**environ.Env().db(), "CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}},
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "django.middleware.clickjacking.XFrameOptionsMiddleware",
    ],
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.TokenAuthentication"],
        "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    },
)
django.setup()

# ruff: noqa: E402
from typing import Any, ClassVar

from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import models
from rest_framework import decorators, pagination, routers, serializers, viewsets
from rest_framework.authtoken.models import Token
from rest_framework.response import Response


class City(models.Model):
    external_id = models.TextField(primary_key=True)
    search_name = models.TextField()
    replica_version = models.IntegerField()
    is_archived = models.BooleanField()
    name = models.TextField()
    country_id = models.TextField()
    region_id = models.TextField(null=True)
    latitude = models.FloatField(null=True)
    longitude = models.FloatField(null=True)
    timezone = models.TextField(null=True)
    population = models.BigIntegerField(null=True)

    objects: ClassVar[Any] = models.Manager()

    class Meta:
        app_label = "peer"
        db_table = "drf_city"
        managed = False

    def __str__(self) -> str:
        return self.name


class CitySerializer(serializers.Serializer):
    replica_version = serializers.ReadOnlyField()
    id = serializers.ReadOnlyField(source="external_id")
    is_archived = serializers.ReadOnlyField()
    name = serializers.ReadOnlyField()
    country_id = serializers.ReadOnlyField()
    region_id = serializers.ReadOnlyField()
    latitude = serializers.ReadOnlyField()
    longitude = serializers.ReadOnlyField()
    timezone = serializers.ReadOnlyField()
    population = serializers.ReadOnlyField()


class NamePagination(pagination.CursorPagination):
    ordering = ("search_name", "external_id")
    page_size = 20


class CityViewSet(viewsets.ReadOnlyModelViewSet):
    queryset = City.objects.all()
    serializer_class = CitySerializer
    pagination_class = NamePagination

    def filter_queryset(self, queryset: Any) -> Any:
        if self.action != "list":
            return queryset
        return queryset.filter(is_archived=False, search_name__startswith=self.request.query_params["q"])

    @decorators.action(detail=False, methods=["post"])
    def resolve(self, request: Any) -> Response:
        ids = request.data["ids"]
        found = City.objects.in_bulk(ids)
        return Response(self.get_serializer([found[id] for id in ids if id in found], many=True).data)


router = routers.SimpleRouter()
router.register("cities", CityViewSet)
urlpatterns = router.urls
application = get_wsgi_application()

if __name__ == "__main__":
    call_command("migrate", "authtoken", verbosity=0)
    print(Token.objects.get_or_create(user=User.objects.get_or_create(username="peer")[0])[0].key)
