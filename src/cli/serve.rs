//! `ampdb serve`: the daemon, from its settings to its stop.

use std::fs::{File, OpenOptions};
use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ampdb_engine::{Engine, Options, Placement};
use ampdb_server::{Config, Listener, Server, Tls};
use anyhow::{Context, Result, ensure};
use clap::{Command, ValueEnum};
use rand::distr::{Alphanumeric, SampleString};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_subscriber::EnvFilter;

const PASSWORD_FILE: &str = "password";

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file of settings, named as these flags are. Flags and the environment win over it.
    #[arg(long, env = "AMPDB_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The data directory, which is made if it is missing.
    #[arg(long, env = "AMPDB_DATA", value_name = "DIR")]
    data: PathBuf,
    /// Any address but loopback needs TLS.
    #[arg(long, env = "AMPDB_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:5425")]
    listen: SocketAddr,
    /// The AMPs of a new data directory [default: one a core, less one from 6 cores up].
    #[arg(long, env = "AMPDB_AMPS", value_name = "N")]
    amps: Option<usize>,
    /// Memory for the cache, loads and queries, such as 512M or 4G.
    #[arg(long, env = "AMPDB_MEMORY", value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Where table locks are put in order.
    #[arg(long, env = "AMPDB_GATEKEEPER", default_value = "dedicated")]
    gatekeeper: Gatekeeper,
    /// The certificate chain, in PEM form.
    #[arg(long, env = "AMPDB_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM form.
    #[arg(long, env = "AMPDB_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Serve /metrics and /health over HTTP at this address, with no password.
    #[arg(long, env = "AMPDB_METRICS", value_name = "ADDRESS")]
    metrics: Option<SocketAddr>,
    /// The most sessions at a time.
    #[arg(long, env = "AMPDB_MAX_CONNECTIONS", value_name = "N", default_value_t = Config::default().max_connections)]
    max_connections: usize,
    /// The time that a connection has to log in.
    #[arg(long, env = "AMPDB_LOGIN_TIMEOUT", value_name = "SECONDS", default_value_t = Config::default().login_timeout.as_secs())]
    login_timeout: u64,
    /// The time that statements and transactions have to finish after SIGTERM.
    #[arg(long, env = "AMPDB_DRAIN_TIMEOUT", value_name = "SECONDS", default_value_t = Config::default().drain_timeout.as_secs())]
    drain_timeout: u64,
    /// What to log: error, warn, info or debug, or a filter such as `warn,ampdb_server=debug`.
    #[arg(long, env = "AMPDB_LOG", value_name = "FILTER", default_value = "info")]
    log: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Gatekeeper {
    /// On a thread of its own.
    Dedicated,
    /// On the AMP that each table's name hashes to.
    Hashed,
}

/// Makes the settings in `serve`'s configuration file the defaults of its flags.
pub fn with_config_file(command: Command) -> Result<Command> {
    let given = command.clone().ignore_errors(true).try_get_matches().unwrap_or_default();
    let Some(path) = given.subcommand_matches("serve").and_then(|given| given.get_one::<PathBuf>("config"))
    else {
        return Ok(command);
    };
    let read = || anyhow::Ok(std::fs::read_to_string(path)?.parse::<toml::Table>()?);
    let settings = read().with_context(|| format!("cannot read {}", path.display()))?;
    let flags = <Args as clap::Args>::augment_args(Command::new("serve"));
    settings.into_iter().try_fold(command, |command, (name, value)| {
        let flag = flags.get_arguments().find(|flag| flag.get_long() == Some(&name) && name != "config");
        let id = flag.with_context(|| format!("{}: there is no setting {name:?}", path.display()))?.get_id();
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Ok(command.mut_subcommand("serve", |serve| {
            serve.mut_arg(id, |flag| flag.required(false).default_value(value))
        }))
    })
}

pub fn run(args: Args) -> Result<()> {
    if args.memory.is_some() {
        crate::allocator::return_freed_memory();
    }
    let filter = EnvFilter::try_new(&args.log).context("invalid --log")?;
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    let mut signals = Signals::new([SIGTERM, SIGINT])?;

    // A wrong address or certificate is found before anything is written.
    ensure!(args.tls_cert.is_some() == args.tls_key.is_some(), "--tls-cert and --tls-key go together");
    let tls = args.tls_cert.zip(args.tls_key).map(|(cert, key)| Tls::load(&cert, &key)).transpose()?;
    let listener = Listener::bind(args.listen, tls)?;
    let gatekeeper = match args.gatekeeper {
        Gatekeeper::Dedicated => Placement::Dedicated,
        Gatekeeper::Hashed => Placement::Hashed,
    };
    let engine =
        Engine::start(Options { data: args.data.clone(), amps: args.amps, memory: args.memory, gatekeeper })?;
    let config = Config {
        max_connections: args.max_connections,
        login_timeout: Duration::from_secs(args.login_timeout),
        drain_timeout: Duration::from_secs(args.drain_timeout),
    };
    let mut server = Server::start(engine, config)?;
    if server.needs_password() {
        server.set_first_password(&first_password(&args.data)?)?;
    }
    let metrics = args.metrics.map(|address| server.serve_metrics(address)).transpose()?;
    let address = listener.address();
    server.accept(listener);
    writeln!(std::io::stdout(), "listening on {address}")?;
    if let Some(address) = metrics {
        writeln!(std::io::stdout(), "metrics on {address}")?;
    }
    sd_notify::notify(&[NotifyState::Ready])?;

    let signal = signals.forever().next();
    tracing::info!(signal, "stopping");
    sd_notify::notify(&[NotifyState::Stopping]).and(Ok(server.stop()))??;
    Ok(())
}

/// From the environment, or else generated into a file that only its owner can read.
fn first_password(data: &Path) -> Result<String> {
    if let Some(password) = std::env::var_os("AMPDB_PASSWORD") {
        ensure!(!password.is_empty(), "AMPDB_PASSWORD is empty");
        return password.into_string().ok().context("AMPDB_PASSWORD is not UTF-8");
    }
    let (password, path) = (Alphanumeric.sample_string(&mut rand::rng(), 24), data.join(PASSWORD_FILE));
    // Durable before it takes effect, or a crash could lock the owner out.
    let store = || {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        writeln!(file, "{password}")?;
        file.sync_all()?;
        File::open(data)?.sync_all()
    };
    store().with_context(|| format!("cannot write {}", path.display()))?;
    tracing::info!("the password of the user dbc is in {}", path.display());
    Ok(password)
}

fn parse_size(text: &str) -> Result<u64> {
    let unit_at = text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_at);
    let unit = unit.to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|&name| name == unit.trim_end_matches(['I', 'B']));
    let bytes = number
        .parse::<u64>()
        .ok()
        .zip(power)
        .and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    bytes.context("a size is a whole number, with K, M, G or T after it")
}
