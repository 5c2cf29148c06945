"""Serves the explorer's pages on this machine, to whoever has the printed address."""

import base64
import hashlib
import io
import logging
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flask
import jinja2
import polars as pl
from markupsafe import Markup
from werkzeug.serving import BaseWSGIServer, make_server

from polars_deteval.errors import InputError, require_choice
from polars_deteval.explorer import pages
from polars_deteval.explorer.address import Address, Setting, from_text
from polars_deteval.explorer.runs import Run
from polars_deteval.explorer.selection import Selection
from polars_deteval.explorer.views import views_of
from polars_deteval.report import blocks
from polars_deteval.support.table_files import csv_parts
from polars_deteval.support.threads import both

_HOST = "127.0.0.1"
_TEMPLATES = Path(__file__).with_name("templates")


def _own(name: str) -> Markup:
    return Markup((_TEMPLATES / name).read_text(encoding="utf-8"))


def _headers(script: str) -> dict[str, str]:
    """Nothing is fetched from elsewhere, no other script runs, and the token is passed to no other site."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {
        "Content-Security-Policy": (
            f"default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; "
            f"script-src 'sha256-{digest}'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
        ),
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }


def _address() -> Address:
    return Address({name: text for name, text in flask.request.args.items() if text})


class _Pages:
    """A method for each route."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._run, self._views = runs[0], views_of(runs)
        self.script = blocks.script() + _own("explorer.js")
        report = blocks.environment()
        assert report.loader is not None
        loader = jinja2.ChoiceLoader([jinja2.FileSystemLoader(_TEMPLATES), report.loader])
        self._templates = report.overlay(loader=loader)
        self._shared = {
            "stylesheet": blocks.stylesheet() + _own("explorer.css"),
            "script": self.script,
            "views": self._views,
        }

    def _view_name(self) -> str:
        return _address().get("view") or next(iter(self._views))

    def _selection(self) -> Selection:
        require_choice("view", self._view_name(), self._views)
        return Selection(self._views[self._view_name()], _address())

    def _render(self, template: str, **context: Any) -> bytes:
        context |= {"address": _address(), "view_name": self._view_name(), "route": flask.request.path[1:]}
        return self._templates.get_template(template).render(self._shared | context).encode(errors="replace")

    def overview(self) -> bytes:
        selection = self._selection()
        context = pages.overview_page(selection, selection.run is self._run and selection.view.is_scored)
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
        address, cut_off = selection.address, selection.run.best_cut_off(selection.setting.threshold)
        if cut_off is None:
            raise InputError("no cut-off finds anything")
        route = "gallery" if address.get("back") == "gallery" else ""
        return flask.redirect(address.without("back").link(route, min_score=cut_off))

    def prepare(self) -> None:
        """Do the first page's slow steps side by side: Polars works while Jinja compiles."""
        view = next(iter(self._views.values()))
        names = self._templates.list_templates(extensions=["html"])
        both(lambda: list(map(self._templates.get_template, names)), lambda: view.cases(Setting()))

    def download(self) -> flask.Response:
        headers = {"Content-Disposition": "attachment; filename=cases.csv"}
        return flask.Response(
            csv_parts(pages.as_csv(self._selection())), mimetype="text/csv", headers=headers
        )

    def picture(self) -> flask.Response:
        """The address names an image of the run, never a file. What is sent has been decoded as a picture."""
        run = self._run
        rows = run.images.filter(
            pl.col("image_id").cast(pl.String).eq_missing(from_text(_address().get("image")))
        )
        if run.pictures is None or rows.is_empty():
            flask.abort(404)
        picture = run.pictures.open(run.picture_name(rows.row(0, named=True)))
        if isinstance(picture, str):
            flask.abort(404)
        encoded = io.BytesIO()
        picture.save(encoded, "JPEG", quality=92)
        return flask.Response(
            encoded.getvalue(), mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"}
        )

    def refusal(self, error: InputError) -> tuple[bytes, int]:
        """The cause, over the form if the view itself is sound, so that a typing mistake can be corrected."""
        try:
            selection = Selection(
                self._views[self._view_name()], _address().without("threshold", "min_score")
            )
        except (KeyError, InputError):
            return self._render("refusal.html", cause=str(error), selection=None), 400
        return self._render(
            "refusal.html", cause=str(error), selection=selection, form=pages.form(selection)
        ), 400


def application(runs: Sequence[Run], token: str) -> flask.Flask:
    app, site = flask.Flask(__name__, static_folder=None), _Pages(runs)
    # Another site can point a name of its own at this machine, but can't send these as the Host header.
    app.config["TRUSTED_HOSTS"] = [_HOST, "localhost"]
    headers = _headers(site.script)
    site.prepare()

    @app.before_request
    def require_token() -> None:
        if not secrets.compare_digest(_address().get("token").encode(errors="replace"), token.encode()):
            flask.abort(403, "Open the whole address that deteval explore printed, with its token.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(headers)
        return response

    routes = {
        "": site.overview,
        "gallery": site.gallery,
        "case": site.case,
        "best": site.best,
        "cases.csv": site.download,
        "picture": site.picture,
    }
    for route, page in routes.items():
        app.add_url_rule(f"/{route}", view_func=page)
    app.register_error_handler(InputError, site.refusal)
    return app


def listen(runs: Sequence[Run], port: int) -> tuple[BaseWSGIServer, str]:
    """A server on loopback, and its address. Port 0 is any free one."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)  # its lines would repeat the token
    try:
        listening = socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(
            f"port {port} can't be used ({error.strerror}); leave out --port for a free one"
        ) from None
    with listening:
        server = make_server(_HOST, port, application(runs, token), threaded=True, fd=listening.fileno())
    return server, f"http://{_HOST}:{server.port}/?token={token}"
