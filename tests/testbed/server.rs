//! A small HTTP server on loopback, for chart repositories, webhooks and proxies. One request to a connection.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Cursor, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::node;
use super::tls::Identity;

pub struct Incoming {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Box<dyn Read>,
}

pub struct Server {
    pub port: u16,
    pub url: String,
    is_stopped: Arc<AtomicBool>,
    acceptor: Option<std::thread::JoinHandle<()>>,
}

impl Incoming {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self {
            status,
            headers: vec![("content-length".into(), body.len().to_string())],
            body: Box::new(Cursor::new(body)),
        }
    }

    pub fn json(body: &serde_json::Value) -> Self {
        Self::new(200, body.to_string()).with("content-type", "application/json")
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

impl Server {
    /// A handler that returns `None` cuts the connection.
    pub fn http(tls: Option<&Identity>, handler: impl Fn(Incoming) -> Option<Reply> + Send + Sync + 'static) -> Self {
        Self::http_on(super::free_port(), tls, handler)
    }

    pub fn http_on(
        port: u16,
        tls: Option<&Identity>,
        handler: impl Fn(Incoming) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        let config = tls.map(Identity::server_config);
        let mut server = Self::tcp(port, move |socket| match &config {
            None => drop(exchange(socket, &handler)),
            Some(config) => {
                let mut stream =
                    rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket);
                if exchange(&mut stream, &handler).is_some() {
                    stream.conn.send_close_notify();
                    drop(stream.flush());
                }
            }
        });
        if tls.is_some() {
            server.url = server.url.replace("http", "https");
        }
        server
    }

    pub fn tcp(port: u16, handler: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        // On a node, pods are clients too.
        let listener = TcpListener::bind((if node::is_isolated() { "0.0.0.0" } else { "127.0.0.1" }, port)).unwrap();
        let (is_stopped, handler) = (Arc::new(AtomicBool::new(false)), Arc::new(handler));
        let stopped = is_stopped.clone();
        let acceptor = std::thread::spawn(move || {
            for socket in listener
                .incoming()
                .flatten()
                .take_while(|_| !stopped.load(Ordering::SeqCst))
            {
                let handler = handler.clone();
                drop(socket.set_nodelay(true));
                std::thread::spawn(move || handler(socket));
            }
        });
        Self {
            port,
            url: format!("http://127.0.0.1:{port}"),
            is_stopped,
            acceptor: Some(acceptor),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        drop(TcpStream::connect(("127.0.0.1", self.port)));
        self.acceptor.take().map(std::thread::JoinHandle::join);
    }
}

pub fn read_request(reader: &mut impl BufRead) -> Option<Incoming> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        (reader.read_until(b'\n', &mut head).ok()? > 0).then_some(())?;
    }
    let mut slots = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut slots);
    request.parse(&head).ok()?;
    let headers: BTreeMap<String, String> = request
        .headers
        .iter()
        .map(|header| (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into()))
        .collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .and_then(|length| length.parse().ok())
            .unwrap_or(0)
    ];
    reader.read_exact(&mut body).ok()?;
    Some(Incoming {
        method: request.method?.into(),
        path: request.path?.into(),
        headers,
        body,
    })
}

fn exchange(stream: impl Read + Write, handler: &impl Fn(Incoming) -> Option<Reply>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let mut reply = handler(read_request(&mut reader)?)?;
    let headers: String = reply
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let stream = reader.get_mut();
    stream
        .write_all(format!("HTTP/1.1 {} -\r\nconnection: close\r\n{headers}\r\n", reply.status).as_bytes())
        .ok()?;
    std::io::copy(&mut reply.body, stream).ok().map(drop)
}
