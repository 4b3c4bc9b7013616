//! The page's files, which are the same for every cluster. All that it shows comes from the API.

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse};

use super::Shared;

macro_rules! assets {
    ($($kind:literal: $($name:literal),+;)+) => { &[$($(($name, $kind, include_str!(concat!("../../page/", $name)))),+),+] };
}

/// Each with its name and its type.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "style.css";
    "text/javascript; charset=utf-8":
        "api.js", "app.js", "dom.js", "findings.js", "graph.js", "job.js", "lists.js", "stage.js", "timeline.js";
};

/// Without the token, the page is its own sign-in form.
pub async fn index(State(site): Shared, headers: HeaderMap) -> impl IntoResponse {
    let status = if site.admits(&headers) { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    (status, Html(include_str!("../../page/index.html")))
}

pub async fn asset(Path(wanted): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let (_, kind, text) = ASSETS.iter().find(|(name, ..)| *name == wanted).ok_or(StatusCode::NOT_FOUND)?;
    Ok(([(header::CONTENT_TYPE, *kind)], *text))
}
