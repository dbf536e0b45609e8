//! A proxy between the limiter and its server, to cut or slow connections, move the server, or set its
//! clock.

use crate::script::SOURCE;
use atomic_limiter::RedisStore;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, tcp::OwnedReadHalf};

/// It goes in front of the script, and takes the time from a last argument. Like a 32-bit server's, its `%d`
/// holds only 32 bits.
const FAKE_SERVER: &str = "
    local real, now, format = redis, tonumber(ARGV[#ARGV]), string.format
    local function fake(run)
      return function(command, key, value, px, ...)
        if command == 'TIME' then return { format('%.0f', math.floor(now / 1e6)), format('%.0f', now % 1e6) } end
        if command == 'GET' then
          return tonumber(run('HGET', 'expiries', key) or now) >= now and run(command, key)
        end
        if command == 'DEL' then return run('HDEL', 'expiries', key) and run(command, key) end
        if px == 'NX' then return run(command, key, value, px, ...) end
        run('HSET', 'expiries', key, format('%.0f', now + (... or 1e13) * 1000))
        return run('MSET', key, value, 'px', ... or 'never')
      end
    end
    local redis = { call = fake(real.call), pcall = fake(real.pcall) }
    local string = setmetatable({}, { __index = string })
    function string.format(text, ...)
      for _, number in ipairs(text:find('%%d') and { ... } or {}) do
        assert(type(number) ~= 'number' or math.abs(number) < 2 ^ 31, 'too large for %d')
      end
      return format(text, ...)
    end
";

#[derive(Default)]
pub struct Proxy {
    pub address: OnceLock<SocketAddr>,
    /// Where new connections go.
    pub port: AtomicU16,
    /// Passes the next script on and then closes the connection, so that its reply is lost.
    pub lose_next_reply: AtomicBool,
    /// If not zero, the microsecond that scripts get from `TIME`. Keys then expire by that time, and
    /// the latest expiry that a script has asked for goes to the key `px`.
    pub time: AtomicU64,
    /// How long each piece of the server's replies is kept back.
    pub delay_ms: AtomicU64,
    /// Keeps replies back for as long as it is set.
    pub holds_replies: AtomicBool,
}

impl Proxy {
    pub async fn start(port: u16) -> (Arc<Self>, RedisStore) {
        let proxy = Arc::new(Self { port: port.into(), ..Self::default() });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = proxy.address.get_or_init(|| listener.local_addr().unwrap());
        let store = RedisStore::open(&format!("redis://{address}")).unwrap();
        let shared = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().relay(client));
            }
        });
        (proxy, store.timeout(crate::PATIENT))
    }

    async fn relay(self: Arc<Self>, client: TcpStream) -> Option<()> {
        let server = TcpStream::connect(("127.0.0.1", self.port.load(SeqCst))).await.ok()?;
        client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
        let ((from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.into_split(), server.into_split());
        let mut from_client = BufReader::new(from_client);
        let requests = async {
            loop {
                let mut command = read_command(&mut from_client).await?;
                let is_script = command[0].starts_with(b"EVAL");
                if let (true, time @ 1..) = (is_script, self.time.load(SeqCst)) {
                    command.splice(..2, ["EVAL".into(), format!("{FAKE_SERVER}{SOURCE}").into()]);
                    command.push(time.to_string().into());
                }
                to_server
                    .write_all(&redis::Cmd::new().arg(command).get_packed_command())
                    .await
                    .ok()?;
                if is_script && self.lose_next_reply.swap(false, SeqCst) {
                    return Some(());
                }
            }
        };
        let replies = async {
            let mut buffer = vec![0; 1 << 16];
            while let length @ 1.. = from_server.read(&mut buffer).await.ok()? {
                if let delay @ 1.. = self.delay_ms.load(SeqCst) {
                    tokio::time::sleep(Duration::from_millis(delay)).await;
                }
                while self.holds_replies.load(SeqCst) {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                to_client.write_all(&buffer[..length]).await.ok()?;
            }
            Some(())
        };
        tokio::select! { biased; _ = requests => None, _ = replies => None }
    }
}

async fn read_command(client: &mut BufReader<OwnedReadHalf>) -> Option<Vec<Vec<u8>>> {
    async fn length(client: &mut BufReader<OwnedReadHalf>) -> Option<usize> {
        let mut line = String::new();
        client.read_line(&mut line).await.ok()?;
        line.get(1..)?.trim().parse().ok()
    }
    let mut command = Vec::new();
    for _ in 0..length(client).await? {
        let mut word = vec![0; length(client).await? + 2];
        client.read_exact(&mut word).await.ok()?;
        command.push(word[..word.len() - 2].to_vec());
    }
    Some(command)
}
