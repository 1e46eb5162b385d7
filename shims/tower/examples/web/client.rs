//! One tenant's HTTP client.

use std::net::SocketAddr;

use axum::body::Bytes;
use axum::http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;

use crate::service::Failure;

#[derive(Clone, Copy)]
pub struct Client {
    pub server: SocketAddr,
    pub tenant: usize,
}

impl Client {
    /// Sends a request, such as `GET /even/10`, on a new connection, and reads only the head.
    pub async fn open(self, line: &str, body: Bytes) -> Result<Response<Incoming>, Failure> {
        let socket = TcpSocket::new_v4()?;
        // Or the kernel would take a slow reader's whole response off the server's hands.
        socket.set_recv_buffer_size(65_536)?;
        let stream = TokioIo::new(socket.connect(self.server).await?);
        let mut http = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) = http.max_buf_size(65_536).handshake(stream).await?;
        tokio::spawn(connection);
        let (method, path): (&str, &str) = line.split_once(' ').ok_or("no method")?;
        let request = Request::builder().method(method).uri(path).header("tenant", self.tenant);
        Ok(sender.send_request(request.body(Full::new(body))?).await?)
    }

    /// Sends a request, and reads its response to the end.
    pub async fn call(self, line: &str, body: Bytes) -> Result<StatusCode, Failure> {
        let mut response: Response<Incoming> = self.open(line, body).await?;
        while response.frame().await.transpose()?.is_some() {}
        Ok(response.status())
    }
}
