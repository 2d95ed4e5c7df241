"""Whether anything holds an address."""

import requests

_SECONDS = 1


def answers(address: str, port: int) -> bool:
    """A refusal is an answer too. Sends nothing but a TLS greeting, by HTTPS_PROXY if set."""
    try:
        requests.head(f"https://{address}:{port}", timeout=_SECONDS)
    except requests.exceptions.ProxyError:
        return False
    except requests.exceptions.SSLError:
        return True
    except requests.RequestException as error:
        return _was_refused(error)
    return True


def _was_refused(error: BaseException | None) -> bool:
    while error and not isinstance(error, ConnectionRefusedError | ConnectionResetError):
        error = error.__cause__ or error.__context__
    return error is not None
