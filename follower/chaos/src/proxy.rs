//! One loopback address that leads to whichever server is the primary, as a managed service's does.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Proxy {
    port: u16,
    route: Arc<Mutex<Route>>,
}

struct Route {
    target: u16,
    open: Vec<TcpStream>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let route = Arc::new(Mutex::new(Route { target, open: Vec::new() }));
        let weak = Arc::downgrade(&route);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(route) = weak.upgrade() else { break };
                // If the server is down, the client sees its connection closed.
                _ = route.lock().unwrap().join(client);
            }
        });
        Self { port, route }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Cuts every connection, and sends new ones there.
    pub fn switch(&self, target: u16) {
        let mut route = self.route.lock().unwrap();
        route.target = target;
        route.open.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }
}

impl Route {
    fn join(&mut self, client: TcpStream) -> io::Result<()> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.target))?;
        for (from, to) in [(&client, &server), (&server, &client)] {
            let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
            to.set_nodelay(true)?;
            thread::spawn(move || {
                _ = io::copy(&mut from, &mut to);
                _ = to.shutdown(Shutdown::Both);
            });
        }
        self.open.retain(|stream| stream.peer_addr().is_ok());
        self.open.push(client);
        Ok(())
    }
}
