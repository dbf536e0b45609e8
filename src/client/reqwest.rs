//! The pacer as a middleware for reqwest-middleware.

use super::outgoing::Outgoing;
use super::pacer::Pacer;
use http::Extensions;
use reqwest_middleware::reqwest::{Request, Response};
use reqwest_middleware::{Error, Middleware, Next};

#[async_trait::async_trait]
impl Middleware for Pacer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let url = request.url();
        let id = self.id_of(&Outgoing {
            method: request.method(),
            host: url.host_str().unwrap_or_default(),
            port: url.port(),
            path: url.path(),
            headers: request.headers(),
        });
        let mut call = self.begin(&id).await.map_err(Error::middleware)?;
        call.turn().await.map_err(Error::middleware)?;
        let response = next.run(request, extensions).await?;
        call.answer(response.status(), response.headers());
        Ok(response)
    }
}
