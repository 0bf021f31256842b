//! What every call passes before it reaches a service: where it comes from, who makes it, and whether there is room.
//!
//! The gate says who the caller is. Each handler then checks the role, since only it knows the cluster.

mod access;
mod capacity;
mod census;
mod intake;
mod observe;
mod origin;
mod route;
mod tenure;

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use tonic::{Code, Status};
use tracing::Instrument;

pub use access::Access;
pub use capacity::{ADMITTED, Capacity};
pub use origin::AllowedHosts;

use super::{App, Caller, Role, reload::Reloaded};
use capacity::{Admitted, Lane};
use observe::Observation;
use route::{Kind, Route};
use tenure::Tenure;

pub struct Gate {
    pub app: App,
    /// Without it, every caller may do everything.
    pub access: Option<Reloaded<Access>>,
    pub hosts: AllowedHosts,
    pub capacity: Capacity,
}

/// A status as the answer to a plain HTTP request. Pages return it as their error.
pub struct PageError(pub Status);

impl<E: Into<Status>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let status = match self.0.code() {
            Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::AlreadyExists | Code::Aborted | Code::FailedPrecondition => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let headers = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
        let mut response = (status, headers, format!("{}\n", self.0.message())).into_response();
        if status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="Rehome: the password is your token""#);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response.extensions_mut().insert(self.0);
        response
    }
}

pub async fn pass(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let route = Route::of(request.uri().path());
    if route.kind == Kind::Probe {
        return next.run(request).await;
    }
    let content_type = request.headers().get(header::CONTENT_TYPE);
    let is_grpc = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    let observation = Observation::start(&gate.app, route.name, request.headers());
    let response = match gate.answer(route, request, next).instrument(observation.span.clone()).await {
        Ok(response) => response,
        Err(status) if is_grpc => status.into_http(),
        Err(status) => PageError(status).into_response(),
    };
    observation.end(&response);
    response
}

impl Gate {
    async fn answer(&self, route: Route, mut request: Request, next: Next) -> Result<Response, Status> {
        if route.kind == Kind::HealthWatch {
            let admitted = self.capacity.admit(route.lane, "")?;
            return Ok(holding(admitted, next.run(request).await));
        }
        self.hosts.check(request.uri(), request.headers())?;
        let caller = match &self.access {
            Some(access) => access.current().identify(request.headers(), request.extensions())?,
            None => Caller::unrestricted("anonymous"),
        };
        let tenure = self.access.clone().filter(|_| route.lane == Lane::Streams);
        let tenure = tenure.map(|access| Tenure::new(access, &caller, &request));
        tracing::Span::current().record("caller", &caller.name);
        let lane = match route.lane {
            Lane::Agents if !caller.may(Role::Agent, "") => Lane::Calls,
            lane => lane,
        };
        let admitted = self.capacity.admit(lane, &caller.name)?;
        request.extensions_mut().insert(caller);
        let call = ADMITTED.scope(admitted.clone(), async {
            let request = match route.kind {
                Kind::Rpc { input } => intake::message(request, input, &admitted).await?,
                Kind::Page => intake::body(request, &admitted).await?,
                Kind::Reflection | Kind::Probe | Kind::HealthWatch => request,
            };
            Ok::<_, Status>(next.run(request).await)
        });
        let response = tokio::select! {
            biased;
            response = call => response?,
            overdue = self.capacity.overdue() => return Err(overdue),
            () = self.app.health.long_outage() => return Err(Status::unavailable("the database is not answering")),
        };
        Ok(holding(admitted, if let Some(tenure) = tenure { tenure.limit(response) } else { response }))
    }
}

/// A call keeps its place until its answer has been sent.
fn holding(admitted: Arc<Admitted>, response: Response) -> Response {
    response.map(|body| Body::new(body.map_frame(move |frame| (&admitted, frame).1)))
}
