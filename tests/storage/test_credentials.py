"""What is taken out of a URL before it is shown or saved."""

import pytest

from ffcv_pipeline._utils.text import without_credentials


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:hunter2@host:8443/a.ffcv", "https://host:8443/a.ffcv"),
        ("https://token@host/a.ffcv", "https://host/a.ffcv"),
        ("s3://KEY:se/cr+et@bucket/a.ffcv", "s3://bucket/a.ffcv"),
        ("sftp://me:p@ss@host/a.ffcv", "sftp://host/a.ffcv"),
        ("https://host/a.ffcv?X-Amz-Signature=a%2Fb&X-Amz-Expires=9", "https://host/a.ffcv"),
        ("https://host/a.ffcv?token", "https://host/a.ffcv"),
        ("az://box/a.ffcv?sv=1&sig=abc%3D", "az://box/a.ffcv"),
        (
            "403, url='http://a:b@host/x?sig=1', then https://host/y?sig=2.",
            "403, url='http://host/x', then https://host/y.",
        ),
        ('["https://host/a?s=1", "https://host/b?s=2"]', '["https://host/a", "https://host/b"]'),
    ],
)
def test_credentials_are_taken_out(given, shown):
    assert without_credentials(given) == shown


@pytest.mark.parametrize(
    "text",
    [
        "data/what?a=b@c.ffcv",
        "s3://bucket/train-??.ffcv",
        "hf://datasets/someone/set@main/a.ffcv",
        "http://localhost:9000/photos@2x.ffcv",
        "abfs://box@account.dfs.core.windows.net/a.ffcv",
    ],
)
def test_other_text_is_left_alone(text):
    assert without_credentials(text) == text
