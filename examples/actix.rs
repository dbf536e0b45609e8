//! actix-web, with five requests a minute for each address.

use actix_web::{App, HttpServer, rt::System, web};
use atomic_limiter::{Quota, http::Limits};

fn main() -> std::io::Result<()> {
    // Made outside the closure, which runs once for each worker.
    let limits = Limits::per_address(Quota::per_minute(5));
    let app = move || App::new().wrap(limits.clone()).route("/", web::get().to(async || "hello\n"));

    // Without this, a client that leaves an idle stream would keep its permit under `max_concurrent`.
    let server = HttpServer::new(app).h1_allow_half_closed(false);
    let server = server.bind(std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into()))?;
    println!("listening on http://{}/", server.addrs()[0]);
    System::new().block_on(async { server.run().await })
}
