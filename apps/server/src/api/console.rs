//! Serves the console's files, which are part of the binary. They hold no data, and so need no token.

use actix_web::http::header;
use actix_web::{HttpResponse, web};
use include_dir::{Dir, File, include_dir};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

/// The browser loads nothing from other origins, and refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

fn files_below(directory: &'static Dir) -> Vec<&'static File<'static>> {
    directory.files().chain(directory.dirs().flat_map(files_below)).collect()
}

fn path_of(file: &File) -> String {
    match file.path().to_string_lossy() {
        name if name == "index.html" => "/".to_owned(),
        name => format!("/console/{name}"),
    }
}

pub(super) fn has(path: &str) -> bool {
    path == "/"
        || path
            .strip_prefix("/console/")
            .and_then(|name| FILES.get_file(name))
            .is_some_and(|file| path_of(file) == path)
}

fn reply(file: &'static File) -> HttpResponse {
    let kind = match file.path().extension().and_then(|ending| ending.to_str()) {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("txt") => "text/plain; charset=utf-8",
        _ => "text/javascript; charset=utf-8",
    };
    HttpResponse::Ok()
        .content_type(kind)
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(file.contents())
}

pub(super) fn serve(config: &mut web::ServiceConfig) {
    for file in files_below(&FILES) {
        config.route(&path_of(file), web::get().to(move || std::future::ready(reply(file))));
    }
}
