"""File responses, for the API and the console."""

import mimetypes
from typing import Literal

from fastapi import Response

from lookback.services.access.authorization import require_report_access
from lookback.services.audits import run_requests
from lookback.services.reviews import portfolio, sign_offs
from lookback.web.guards import Access

DocumentName = Literal["report.pdf", "report.html", "results.json", "report-signed.pdf"]


def build_download(content: bytes, filename: str) -> Response:
    """`filename` must not contain a quotation mark, and its suffix selects the media type."""
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(content, headers=headers, media_type=mimetypes.guess_type(filename)[0])


def load_report_document(access: Access, run_id: int, name: DocumentName) -> tuple[bytes, str]:
    """Return the content of a stored document, and a filename for it."""
    report = portfolio.get_report(run_id)
    require_report_access(access.principal, report)
    is_signed = name == sign_offs.SIGNED_PDF_FILENAME
    content = sign_offs.get_signed_pdf(run_id) if is_signed else run_requests.get_documents(run_id)[name]
    return content, f"{report.system}-{report.period}-r{report.revision}-{name}"
