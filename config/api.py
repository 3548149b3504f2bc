"""The API root, and the router of each app."""

from typing import Any

from ninja import NinjaAPI

from core.jobs import api as jobs_api
from core.web.api.auth import TokenAuth, require_viewer
from core.web.api.codec import OrjsonParser, OrjsonRenderer
from core.web.api.docs import LocalSwagger
from core.web.api.errors import register_error_handlers
from handbook import api as handbook_api
from handbook.api.approvals import handle_approval_required
from handbook.api.openapi import describe_lists
from handbook.services.thresholds import ApprovalRequired
from ingestion.entities import api as entities_api
from ingestion.matching import api as matching_api
from ingestion.sweeps import api as sweeps_api
from sources import api as sources_api


class RefdeskApi(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> Any:
        description = super().get_openapi_schema(**options)
        describe_lists(description)
        return description


api = RefdeskApi(
    title="Refdesk",
    version="1",
    urls_namespace="api",
    auth=TokenAuth(),
    docs=LocalSwagger(),
    docs_decorator=require_viewer,
    parser=OrjsonParser(),
    renderer=OrjsonRenderer(),
)
register_error_handlers(api)
api.add_exception_handler(ApprovalRequired, handle_approval_required)  # type: ignore[arg-type]
entities_api.add_submission_route(jobs_api.router)
for module in (jobs_api, handbook_api, sources_api, entities_api, matching_api, sweeps_api):
    api.add_router("", module.router)
