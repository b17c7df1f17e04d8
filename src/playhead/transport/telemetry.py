"""Telling traces, error reports and analytics from an agent's work."""

import re
from urllib.parse import SplitResult

from playhead.transport.addresses import OTLP, TRACES

# Where a host also has an API that an agent's tool may call, only its intake is listed.
_INTAKES = re.compile(
    "|".join(
        [
            r"[^/]*\.ingest(\.\w+)?\.sentry\.io/",
            r"[^/]*/api/\d+/envelope/$",
            r"((us|eu)(-assets)?\.i|app)\.posthog\.com/(batch|capture|e|i|decide|flags|array)\b",
            r"api\.segment\.(io|com)/v1/",
            r"api(-eu)?\.mixpanel\.com/(track|engage|import)",
            r"api2?(\.eu)?\.amplitude\.com/",
            r"[^/]*\.google-analytics\.com/",
            r"play\.googleapis\.com/log",
            r"[^/]*(intake\.logs\.|intake\.|trace\.agent\.|intake-)[\w.]*datadoghq\.\w+/",
            r"(notify|sessions)\.bugsnag\.com/",
            r"api\.honeycomb\.io/1/(batch|events)",
            r"[^/]*(in\.applicationinsights\.azure|dc\.services\.visualstudio)\.com/",
            r"([\w.]+\.)?api\.smith\.langchain\.com/(api/v1/)?(info$|runs(/(batch|multipart))?$)",
            r"[^/]*/api/public/ingestion$",
            r"logfire-\w+\.pydantic\.(dev|info)/v1/info$",
            r"api\.agentops\.ai/",
            r"telemetry\.crewai\.com/",
            r"app\.crewai\.com/crewai_plus/api/v1/tracing",
            r"os-api\.agno\.com/telemetry",
            r"huggingface\.co/api/telemetry",
            r"api\.gradio\.app/.*analytics",
            r"[^/]*\.scarf\.sh/",
            r"(statsig\.anthropic\.com|[^/]*statsigapi\.net|ab\.chatgpt\.com)/",
            r"api\.anthropic\.com/api/event_logging",
        ]
    )
)


def is_telemetry(method: str, url: SplitResult) -> bool:
    if method == "POST" and url.path.endswith((*OTLP, *TRACES)):
        return True
    return _INTAKES.match(f"{url.hostname}{url.path or '/'}") is not None
