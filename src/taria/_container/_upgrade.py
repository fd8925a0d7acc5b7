"""Telling a file of a later Taria from a damaged one."""

from taria.errors import StreamError


class UnknownFeatureError(StreamError):
    """Well-formed bytes name something that this version lacks. The message is its name."""

    def __str__(self) -> str:
        return f"{self.message} is unknown"


def needs_upgrade(subject: str, feature: UnknownFeatureError | str) -> StreamError:
    name = feature if isinstance(feature, str) else feature.message
    return StreamError(
        f"{subject} needs {name}, which this Taria does not have", hint="upgrade Taria"
    )
