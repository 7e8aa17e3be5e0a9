"""The settings for recording, whether the clips are then captioned here or spooled."""

from pydantic import Field

from reelcap.settings import WatchSettings


class RecordingSettings(WatchSettings):
    verify_tls: bool = Field(True, description="Check the certificate of a live source")
