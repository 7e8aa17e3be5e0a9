"""From subtitles, or a recogniser's hypotheses, to transcripts."""
