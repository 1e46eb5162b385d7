//! A request's handler, from its admission to its response's head.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::Either;
use heapledger::{Error, Run, RunStrict};
use http::Response;
use pin_project_lite::pin_project;

use crate::ResponseBody;
use crate::grpc::Framing;
use crate::refusal::Refuser;
use crate::request::Failure;
use crate::response::{Admitted, Stop};

pin_project! {
    /// The future of [`Memory`](crate::Memory). Dropping it ends the request's tasks.
    #[must_use = "futures do nothing unless they are polled"]
    pub struct ResponseFuture<F> {
        #[pin]
        state: State<F>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F> {
        Refused {
            answer: Option<Response<Bytes>>,
        },
        Running {
            #[pin]
            handler: Either<RunStrict<F>, Run<F>>,
            admitted: Option<Admitted>,
            upload: Failure,
            refuser: Refuser,
        },
    }
}

impl<F> ResponseFuture<F> {
    pub(crate) fn refused(answer: Response<Bytes>) -> Self {
        Self { state: State::Refused { answer: Some(answer) } }
    }

    pub(crate) fn running(
        handler: Either<RunStrict<F>, Run<F>>,
        admitted: Admitted,
        upload: Failure,
        refuser: Refuser,
    ) -> Self {
        Self { state: State::Running { handler, admitted: Some(admitted), upload, refuser } }
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for ResponseFuture<F> {
    type Output = Result<Response<ResponseBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        const ENDED: &str = "polled after it ended";
        let answer: Response<Bytes> = match self.project().state.project() {
            StateProjection::Refused { answer } => answer.take().expect(ENDED),
            StateProjection::Running { handler, admitted, upload, refuser } => {
                let outcome: Result<F::Output, Error> = ready!(handler.poll(context));
                let admitted: Admitted = admitted.take().expect(ENDED);
                // A handler reports a body that failed as a bad request, or as its own error.
                match (outcome, upload.get()) {
                    (_, Some(error)) => refuser.answer(error),
                    (Err(error), None) => refuser.answer(&error),
                    (Ok(Err(error)), None) => return Poll::Ready(Err(error)),
                    (Ok(Ok(response)), None) => match response.extensions().get::<Error>() {
                        Some(error) => refuser.answer(error),
                        None => {
                            let framing: Option<Framing> = Framing::of(response.headers());
                            let stop =
                                Stop { upload: upload.clone(), refuser: refuser.clone(), framing };
                            let scoped = |body: B| ResponseBody::handled(body, admitted, stop);
                            return Poll::Ready(Ok(response.map(scoped)));
                        }
                    },
                }
            }
        };
        Poll::Ready(Ok(answer.map(ResponseBody::refusal)))
    }
}
