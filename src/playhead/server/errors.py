"""Every failure as one of the API's errors."""

from playhead.model import errors
from playhead.model.errors import ApiError
from playhead.model.records import Response
from playhead.session.refusals import error_response

_KINDS: tuple[tuple[type[Exception], int, str], ...] = (
    (errors.RunNotFound, 404, "not_found"),
    (errors.NameTaken, 409, "name_taken"),
    (errors.RunEnded, 409, "run_ended"),
    (errors.RunErased, 410, "run_erased"),
    (errors.TooLarge, 413, "too_large"),
    (errors.UsageError, 400, "invalid_request"),
    (errors.DamagedTape, 400, "invalid_tape"),
    (errors.ProviderFailed, 502, "provider_failed"),
)


def no_replay() -> ApiError:
    message = (
        "There is no such replay. It may have expired or been deleted. POST /v1/replays makes "
        "another."
    )
    return ApiError(404, "not_found", message)


def unauthorized() -> ApiError:
    message = (
        "This needs a project key that has not been revoked, as `Authorization: Bearer KEY`. The "
        "operator makes one with `playhead keys create`."
    )
    return ApiError(401, "unauthorized", message)


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    for kind, status, name in _KINDS:
        if isinstance(error, kind):
            return ApiError(status, name, str(error))
    if isinstance(error, errors.StoreError):
        return ApiError(
            503, "store_unavailable", "The server cannot use its store just now. Try again.", 1
        )
    return ApiError(
        500,
        "internal_error",
        "The server failed. Give its operator the X-Request-Id of this reply.",
    )


def response_for(error: ApiError) -> Response:
    response = error_response(
        error.status, error.type, str(error), retry=error.retry_after is not None
    )
    if error.retry_after is not None:
        response.headers["retry-after"] = str(error.retry_after)
    if error.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
