from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from config.api import api
from core.web import error_views

admin.autodiscover()

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("admin/handbook/", include("handbook.admin.urls")),
    path("admin/", admin.site.urls),
    path("api/v1/", api.urls),
]

handler400 = error_views.handle_bad_request
handler403 = error_views.handle_forbidden
handler404 = error_views.handle_not_found
handler500 = error_views.handle_server_error
