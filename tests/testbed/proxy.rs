//! What can stand between argoboot and a server: distance, a forward proxy, or a faulty network.

use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::server::{Incoming, Reply, Server, read_request};
use super::tls::Identity;
use super::{Cluster, Daemon, free_port};

/// Adds `round_trip` to every exchange with a loopback port, the TCP handshake included.
pub fn with_latency(port: u16, round_trip: Duration) -> Server {
    Server::tcp(free_port(), move |client| {
        std::thread::sleep(round_trip);
        splice(client, port, &|| round_trip / 2);
    })
}

/// A second API server, as a cloud's cluster has. Its link to etcd is slow, so its watch cache is `lag` behind.
pub fn lagging_replica(cluster: &Cluster, lag: Duration) -> (u16, Daemon, Server) {
    let (etcd, is_slow) = (cluster.plane().etcd.port, Arc::<AtomicBool>::default());
    let shared = is_slow.clone();
    let link = Server::tcp(free_port(), move |client| {
        splice(client, etcd, &|| lag * u32::from(shared.load(Ordering::SeqCst)));
    });
    let port = free_port();
    let server = cluster.plane().start_api_server(port, link.port);
    is_slow.store(true, Ordering::SeqCst);
    (port, server, link)
}

/// A forward proxy for CONNECT that counts its tunnels, and goes nowhere but to loopback.
pub fn counting() -> (Server, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let tunnels = count.clone();
    let server = Server::tcp(free_port(), move |mut client| {
        let request = read_request(&mut BufReader::new(&client));
        if let Some(port) = request.and_then(|request| request.path.strip_prefix("127.0.0.1:")?.parse().ok()) {
            tunnels.fetch_add(1, Ordering::SeqCst);
            drop(client.write_all(b"HTTP/1.1 200 OK\r\n\r\n"));
            splice(client, port, &|| Duration::ZERO);
        }
    });
    (server, count)
}

/// `delay` is for each direction.
pub fn splice(client: TcpStream, port: u16, delay: &(dyn Fn() -> Duration + Sync)) {
    let Ok(upstream) = TcpStream::connect(("127.0.0.1", port)) else {
        return;
    };
    drop(upstream.set_nodelay(true));
    std::thread::scope(|threads| {
        for (mut from, mut to) in [(&client, &upstream), (&upstream, &client)] {
            let (sender, receiver) = mpsc::channel::<(Instant, Vec<u8>)>();
            threads.spawn(move || {
                let mut buffer = vec![0; 256 << 10];
                while let Ok(length @ 1..) = from.read(&mut buffer) {
                    drop(sender.send((Instant::now() + delay(), buffer[..length].to_vec())));
                }
            });
            threads.spawn(move || {
                for (due, bytes) in receiver {
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                    drop(to.write_all(&bytes));
                }
                drop(to.shutdown(Shutdown::Both));
            });
        }
    });
}

pub type Forward<'f> = &'f dyn Fn(&Incoming) -> Option<Reply>;

/// Stands in front of a cluster, with its certificate. `decide` may forward a request, answer it, or cut it.
pub fn intercepting(
    cluster: &Cluster,
    decide: impl Fn(Incoming, Forward<'_>) -> Option<Reply> + Send + Sync + 'static,
) -> Server {
    in_front(cluster, &cluster.identity, cluster.port, decide)
}

/// Stands in front of a cluster, with another certificate.
pub fn presenting(cluster: &Cluster, identity: &Identity) -> Server {
    in_front(cluster, identity, cluster.port, |request, forward| forward(&request))
}

/// As a load balancer might: watches go to the API server at `port`, and all else to the cluster's own.
pub fn watching_at(cluster: &Cluster, port: u16) -> Server {
    in_front(cluster, &cluster.identity, port, |request, forward| forward(&request))
}

fn in_front(
    cluster: &Cluster,
    identity: &Identity,
    port_for_watches: u16,
    decide: impl Fn(Incoming, Forward<'_>) -> Option<Reply> + Send + Sync + 'static,
) -> Server {
    let (http, usual_port, turn) = (cluster.http.clone(), cluster.port, cluster.turn());
    Server::http(Some(identity), move |incoming| {
        decide(incoming, &|incoming| {
            // A request that was held back mustn't reach the next test.
            turn.upgrade()?;
            let port = if incoming.path.contains("watch=true") {
                port_for_watches
            } else {
                usual_port
            };
            let url = format!("https://127.0.0.1:{port}{}", incoming.path);
            let request = http.request(incoming.method.parse().ok()?, url);
            let kept = incoming
                .headers
                .iter()
                .filter(|(name, _)| ["accept", "content-type", "authorization"].contains(&name.as_str()));
            let response = kept
                .fold(request, |request, (name, value)| request.header(name, value))
                .body(incoming.body.clone())
                .send()
                .ok()?;
            Some(Reply {
                status: response.status().as_u16(),
                headers: Vec::new(),
                body: Box::new(response),
            })
        })
    })
}
