"""Serves the explorer's pages on this machine, to whoever has the printed address."""

import io
import logging
import secrets
import socket
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import flask
import polars as pl
from werkzeug.serving import BaseWSGIServer, make_server

from polars_deteval.errors import InputError, require_choice
from polars_deteval.support.files.table_files import csv_parts
from polars_deteval.views import html
from polars_deteval.views.explorer import pages
from polars_deteval.views.explorer.address import Address, from_text
from polars_deteval.views.explorer.lists import Tab, tabs_of
from polars_deteval.views.explorer.selection import Selection
from polars_deteval.views.view import View

_HOST = "127.0.0.1"
_SCRIPTS = ("report.js", "explorer/explorer.js")
_KEPT_SETTINGS = 4

# Nothing is fetched from elsewhere, no other script runs, and the token is passed to no other site.
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; "
        f"script-src '{html.script_hash(*_SCRIPTS)}'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _address() -> Address:
    return Address({name: text for name, text in flask.request.args.items() if text})


class _Pages:
    """A method for each route."""

    def __init__(self, views: Mapping[str, View]) -> None:
        self._views, self._view, self._tabs = views, next(iter(views.values())), tabs_of(views)
        # A view holds its cases, which are as many as the detections, so only the last few are kept.
        self._tabs_at = lru_cache(_KEPT_SETTINGS)(self._new_tabs)

    def _new_tabs(self, threshold: float | None, min_score: float | None) -> dict[str, Tab]:
        setting: Any = {"threshold": threshold, "min_score": min_score}
        return tabs_of({name: replace(view, **setting) for name, view in self._views.items()})

    def _view_name(self) -> str:
        return _address().get("view") or next(iter(self._tabs))

    def _selection(self, address: Address | None = None) -> Selection:
        name, address = self._view_name(), address or _address()
        require_choice("view", name, self._tabs)
        tab = self._tabs[name]
        if tab.is_scored and self._view.has_scores and (address.get("threshold") or address.get("min_score")):
            tab = self._tabs_at(address.number("threshold"), address.number("min_score"))[name]
        return Selection(tab, address)

    def _render(self, template: str, **context: Any) -> bytes:
        context |= {"address": _address(), "view_name": self._view_name(), "route": flask.request.path[1:]}
        page = html.render(f"explorer/{template}", tabs=self._tabs, scripts=_SCRIPTS, **context)
        return page.encode(errors="replace")

    def overview(self) -> bytes:
        selection = self._selection()
        context = pages.overview_page(selection, self._view_name())
        return self._render("overview.html", selection=selection, form=pages.form(selection), **context)

    def gallery(self) -> bytes:
        selection = self._selection()
        context = pages.gallery_page(selection)
        return self._render("gallery.html", selection=selection, form=pages.form(selection), **context)

    def case(self) -> bytes:
        selection = self._selection()
        if selection.cases.is_empty():
            raise InputError("no case matches this filter")
        return self._render("case.html", selection=selection, **pages.case_page(selection))

    def best(self) -> Any:
        """Back to the page, with the cut-off that gives the best F1. Only a click pays for finding it."""
        selection = self._selection()
        address, cut_off = selection.address, selection.view.best_cut_off()
        if cut_off is None:
            raise InputError("no cut-off finds anything")
        route = "gallery" if address.get("back") == "gallery" else ""
        return flask.redirect(address.without("back").link(route, min_score=cut_off))

    def download(self) -> flask.Response:
        headers = {"Content-Disposition": "attachment; filename=cases.csv"}
        rows = pages.as_csv(self._selection())
        return flask.Response(csv_parts(rows), mimetype="text/csv", headers=headers)

    def picture(self) -> flask.Response:
        """The address names an image of the run, never a file. What is sent has been decoded as a picture."""
        view, image = self._view, from_text(_address().get("image"))
        rows = view.frame("images").filter(pl.col("image_id").cast(pl.String).eq_missing(image))
        if view.pictures is None or rows.is_empty():
            flask.abort(404)
        picture = view.pictures.open(view.picture_name(rows.row(0, named=True)))
        if isinstance(picture, str):
            flask.abort(404)
        encoded = io.BytesIO()
        picture.save(encoded, "JPEG", quality=92)
        headers = {"Cache-Control": "private, max-age=600"}
        return flask.Response(encoded.getvalue(), mimetype="image/jpeg", headers=headers)

    def refusal(self, error: InputError) -> tuple[bytes, int]:
        """The cause, over the form if the view itself is sound, so that a typing mistake can be corrected."""
        cause = error.message.worded(lambda name, value: f"{name} {value}".strip())  # its reader can mend it
        try:
            selection = self._selection(_address().without("threshold", "min_score"))
        except InputError:
            return self._render("refusal.html", cause=cause, selection=None), 400
        return self._render("refusal.html", cause=cause, selection=selection, form=pages.form(selection)), 400


def application(views: Mapping[str, View], token: str) -> flask.Flask:
    app, site = flask.Flask(__name__, static_folder=None), _Pages(views)
    # Another site can point a name of its own at this machine, but can't send these as the Host header.
    app.config["TRUSTED_HOSTS"] = [_HOST, "localhost"]

    @app.before_request
    def require_token() -> None:
        if not secrets.compare_digest(_address().get("token").encode(errors="replace"), token.encode()):
            flask.abort(403, "Open the whole address that deteval explore printed, with its token.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    app.add_url_rule("/", view_func=site.overview)
    app.add_url_rule("/cases.csv", view_func=site.download)
    for page in (site.gallery, site.case, site.best, site.picture):
        app.add_url_rule(f"/{page.__name__}", view_func=page)
    app.register_error_handler(InputError, site.refusal)
    return app


def listen(views: Mapping[str, View], port: int) -> tuple[BaseWSGIServer, str]:
    """A server on loopback, and its address. Port 0 is any free one."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)  # its lines would repeat the token
    try:
        listening = socket.create_server((_HOST, port))
    except OSError as error:
        cause = f"port {port} can't be used ({error.strerror})"
        raise InputError(cause, "leave out `port=` for a free one") from None
    with listening:
        server = make_server(_HOST, port, application(views, token), threaded=True, fd=listening.fileno())
    return server, f"http://{_HOST}:{server.port}/?token={token}"
