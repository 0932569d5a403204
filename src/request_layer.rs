//! A layer for tower, which wraps each request's future in labels.

use std::fmt;
use std::panic::Location;
use std::task::{Context, Poll};

use stackspy_stacks::labels::{Resumable, wrap_at};
use tower_layer::Layer;
use tower_service::Service;

use crate::{Labelled, Labels};

/// Labels each request of a tower service, such as axum's, hyper's or tonic's, by a function of it.
///
/// ```
/// # struct Request; impl Request { fn route(&self) -> &str { "/users/{id}" } }
/// use stackspy::{Labels, RequestLayer};
///
/// let layer = RequestLayer::new(|request: &Request| Labels::new().with("route", request.route()));
/// ```
///
/// Each request is then one entry, as with [`Labels::wrap`], and `STACKSPY=async` tells where it waits.
/// Give a label few values: the route's pattern, and not its path.
#[derive(Clone)]
pub struct RequestLayer<F> {
    labels_of: F,
    made_at: &'static Location<'static>,
}

impl<F> RequestLayer<F> {
    /// A layer that calls `labels_of` once for each request.
    #[track_caller]
    pub fn new<Request>(labels_of: F) -> Self
    where
        F: Fn(&Request) -> Labels,
    {
        Self { labels_of, made_at: Location::caller() }
    }
}

impl<S, F: Clone> Layer<S> for RequestLayer<F> {
    type Service = RequestService<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        RequestService { inner, layer: self.clone() }
    }
}

/// A service whose requests are labelled. See [`RequestLayer`].
#[derive(Clone)]
pub struct RequestService<S, F> {
    inner: S,
    layer: RequestLayer<F>,
}

impl<S, F, Request> Service<Request> for RequestService<S, F>
where
    S: Service<Request>,
    F: Fn(&Request) -> Labels,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Labelled<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let labels = (self.layer.labels_of)(&request);
        // A service may do its work before it returns a future. That is no entry of its own.
        let entered = Resumable::new(labels).pass_on(Labels::new()).enter();
        let future = self.inner.call(request);
        drop(entered);
        wrap_at(self.layer.made_at, labels, future)
    }
}

impl<F> fmt::Debug for RequestLayer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestLayer").field("made_at", self.made_at).finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, F> fmt::Debug for RequestService<S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestService").field("inner", &self.inner).finish_non_exhaustive()
    }
}
