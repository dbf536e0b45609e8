use atomic_limiter::http::{Bill, Limits};
use axum::extract::{Extension, State, WebSocketUpgrade};
use axum::response::Response;

/// The key function `user` gives this name too.
#[derive(Clone)]
pub struct User(pub String);

pub async fn echo(
    State(limits): State<Limits>,
    Extension(User(name)): Extension<User>,
    bill: Bill,
    upgrade: WebSocketUpgrade,
) -> Response {
    let permit = bill.keep_permit();
    let client = limits.client("socket", &name);
    upgrade.on_upgrade(async move |mut socket| {
        while let Some(Ok(message)) = socket.recv().await {
            if client.take(1).await.is_err() || socket.send(message).await.is_err() {
                break;
            }
        }
        drop(permit);
    })
}
