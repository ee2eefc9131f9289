//! One method of one route. The same value serves the route and describes it, so the OpenAPI document is complete.

use actix_web::http::{Method, StatusCode};
use actix_web::{FromRequest, Handler, Responder, Route, guard, web};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::Problem;

pub(super) struct Operation {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) id: &'static str,
    pub(super) summary: &'static str,
    /// Query parameters and headers, by their names in `openapi::parameter`.
    pub(super) parameters: Vec<&'static str>,
    pub(super) body: Option<Body>,
    pub(super) answer: Answer,
    /// The error statuses that are particular to this operation.
    pub(super) problems: &'static [u16],
    route: Route,
    /// Whether GET on this path belongs to another route, which has a placeholder as its last step.
    is_shadowing: bool,
}

pub(super) enum Body {
    File,
    /// With a description of its parts.
    Form(&'static str),
    Json(fn(&mut SchemaGenerator) -> Schema),
}

pub(super) enum Answer {
    Accepted,
    Json(Box<dyn Fn(&mut SchemaGenerator) -> Schema>),
    /// A body of this media type.
    Other(&'static str),
}

impl Operation {
    /// `route` is the method and the path.
    pub(super) fn new<F, Args>(id: &'static str, route: &'static str, handler: F, summary: &'static str) -> Self
    where
        F: Handler<Args, Output: Responder + 'static>,
        Args: FromRequest + 'static,
    {
        let (method, path) = route.split_once(' ').expect("a route has both");
        let method: Method = method.parse().expect("a route's method is a word");
        let route = web::method(method.clone()).to(handler);
        let parameters = Vec::new();
        Self {
            method,
            path,
            id,
            summary,
            parameters,
            body: None,
            answer: Answer::Accepted,
            problems: &[],
            route,
            is_shadowing: false,
        }
    }

    pub(super) fn takes(self, parameters: &[&'static str]) -> Self {
        Self { parameters: [&self.parameters, parameters].concat(), ..self }
    }

    pub(super) fn reads(self, body: Body) -> Self {
        Self { body: Some(body), ..self }
    }

    pub(super) fn answers(self, answer: Answer) -> Self {
        Self { answer, ..self }
    }

    pub(super) fn gives<T: JsonSchema + 'static>(self) -> Self {
        self.answers(Answer::Json(Box::new(SchemaGenerator::subschema_for::<T>)))
    }

    pub(super) fn refuses(self, problems: &'static [u16]) -> Self {
        Self { problems, ..self }
    }

    pub(super) fn shadowing(self) -> Self {
        Self { is_shadowing: true, ..self }
    }
}

/// The operations of one path must be adjacent in the list.
pub(super) fn serve(operations: Vec<Operation>, is_node: bool, config: &mut web::ServiceConfig) {
    let mut operations = operations.into_iter().peekable();
    while let Some(first) = operations.peek() {
        let path = first.path;
        let mut resource = web::resource(first.path);
        let mut methods = Vec::new();
        while let Some(Operation { method, id, route, is_shadowing, .. }) = operations.next_if(|next| next.path == path)
        {
            if let Some(across) = super::cluster::route(id, web::method(method.clone())).filter(|_| is_node) {
                resource = resource.route(across);
            }
            resource = if is_shadowing { resource.guard(guard::Not(guard::Get())) } else { resource }.route(route);
            methods.push(method.to_string());
        }
        let allowed = methods.join(", ");
        config.service(resource.default_service(web::to(move || {
            let problem = Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}"));
            std::future::ready(problem.with_header("allow", &allowed).reply())
        })));
    }
}
