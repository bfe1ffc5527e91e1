//! A call as gRPC makes it, in HTTP/2 without TLS.

use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;

use crate::world::World;

const PATIENCE: Duration = Duration::from_secs(20);

/// Who answered, or else the status.
pub fn call(world: &World, address: IpAddr, method: &str, plan: &str) -> Result<Result<String, u16>> {
    let socket = world.outside.run(|| Ok(TcpStream::connect_timeout(&(address, 80).into(), PATIENCE)?))?;
    socket.set_nonblocking(true)?;
    let request = Request::post(format!("http://{method}")).header("plan", plan);
    let request = request.header("content-type", "application/grpc").header("te", "trailers");
    let exchange = async {
        let socket = TokioIo::new(tokio::net::TcpStream::from_std(socket)?);
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request.body(Full::new(Bytes::from_static(&[0; 5])))?).await?;
        if response.status() != 200 {
            return Ok(Err(response.status().as_u16()));
        }
        let echo: Value = serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?;
        ensure!(echo["version"] == "HTTP/2.0" && echo["headers"]["te"] == "trailers", "{echo}");
        Ok(Ok(echo["backend"].as_str().unwrap_or_default().to_owned()))
    };
    world.echo.runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange).await? })
}
