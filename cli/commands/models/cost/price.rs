//! `crewbus price`: shows the prices from which the bus works out the cost of tokens, and edits the owner's.

use anyhow::Result;
use crewbus_protocol::{
    Label,
    usage::{BuiltInTable, ModelPrice, Price, PriceSource, Prices, SetPrices, ShowPrices},
};

use super::parse_usd;
use crate::{
    output::{sanitize_line, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum PriceCommand {
    /// List your prices and the currencies' rates, with the date of the built-in prices
    List,
    /// Show the price that a model gets, and where it is from
    Show {
        /// The model's name, as `crewbus cost --by model` shows it
        model: Label,
    },
    /// Set a model's price from now on, in US dollars for a million tokens
    Set {
        /// The model's name, or the start of several names followed by *
        model: Label,
        /// The price of a million tokens sent to the model
        #[arg(long, value_name = "USD", value_parser = parse_usd)]
        input: f64,
        /// The price of a million tokens received from the model
        #[arg(long, value_name = "USD", value_parser = parse_usd)]
        output: f64,
        /// The price of a million tokens read from a cache [default: the same share of --input as in the built-in
        /// price, or else --input]
        #[arg(long, value_name = "USD", value_parser = parse_usd)]
        cache_read: Option<f64>,
        /// The price of a million tokens written to a cache [default: as for --cache-read]
        #[arg(long, value_name = "USD", value_parser = parse_usd)]
        cache_write: Option<f64>,
    },
    /// Set a currency's exchange rate, for the budgets in agents' manifests
    Rate {
        /// The currency's code, such as eur
        currency: Label,
        /// What one unit of it is worth, in US dollars
        #[arg(value_parser = parse_usd)]
        usd: f64,
    },
    /// Remove a model's price or a currency's rate
    Remove {
        /// The model or the currency, as `crewbus price list` shows it
        name: Label,
    },
}

pub async fn price(command: PriceCommand, session: &Session) -> Result<()> {
    let is_read = matches!(command, PriceCommand::List | PriceCommand::Show { .. });
    let intent = if is_read { Intent::Read } else { Intent::Change };
    let client = session.connect(intent).await?;

    let prices = match command {
        PriceCommand::List => client.call(&ShowPrices::default()).await?,
        PriceCommand::Show { model } => {
            let prices = client.call(&ShowPrices { model: Some(model.clone()) }).await?;
            return session.show(&prices, |prices| describe_model(&model, prices));
        }
        PriceCommand::Set { model, input, output, cache_read, cache_write } => {
            let models = [(model, Some(Price { input, output, cache_read, cache_write }))].into();
            client.call(&SetPrices { models, ..SetPrices::default() }).await?
        }
        PriceCommand::Rate { currency, usd } => {
            let currencies = [(currency, Some(usd))].into();
            client.call(&SetPrices { currencies, ..SetPrices::default() }).await?
        }
        PriceCommand::Remove { name } => {
            let models = [(name.clone(), None)].into();
            let currencies = [(name, None)].into();
            client.call(&SetPrices { models, currencies }).await?
        }
    };
    session.show(&prices, describe_prices)
}

fn describe_prices(prices: &Prices) -> String {
    let mut lines = Vec::new();
    if !prices.owners.models.is_empty() {
        let rows = prices.owners.models.iter().map(|(model, price)| price_row(model.to_string(), price));
        lines.push(format!("Your prices, for a million tokens:\n{}", price_table("MODEL", rows)));
    }
    for (currency, usd) in &prices.owners.currencies {
        lines.push(format!("1 {} is ${usd}.", sanitize_line(currency)));
    }
    lines.push(format!(
        "{} models have a price in {}.\n`crewbus price show MODEL` shows one, and `crewbus price set` overrides it.",
        prices.built_in.model_count,
        describe_built_in(&prices.built_in)
    ));
    lines.join("\n")
}

fn describe_model(model: &Label, prices: &Prices) -> String {
    let model = sanitize_line(model);
    let built_in = describe_built_in(&prices.built_in);
    let Some(ModelPrice { source, entry, price, long_context }) = &prices.model else {
        return format!(
            "{model} has no price of yours, and none in {built_in}.\n\
             If it is a short name, see the full one in `crewbus cost --by model`. Otherwise `crewbus price set MODEL \
             --input USD --output USD` gives it a price."
        );
    };

    let entry = sanitize_line(entry);
    let origin = match source {
        PriceSource::Owner => format!("your price for {entry}"),
        PriceSource::BuiltIn => format!("the price of {entry} in {built_in}"),
    };
    let rows = match long_context {
        Some(long) => vec![
            price_row(format!("up to {} tokens in", long.above_tokens), price),
            price_row("longer".to_owned(), &long.price),
        ],
        None => vec![price_row("all".to_owned(), price)],
    };
    format!("{model} gets {origin}. For a million tokens:\n{}", price_table("CALLS", rows.into_iter()))
}

fn describe_built_in(table: &BuiltInTable) -> String {
    format!("the built-in table of {} (from {})", table.date, sanitize_line(&table.source))
}

fn price_table(first_heading: &str, rows: impl Iterator<Item = [String; 5]>) -> String {
    table([first_heading, "INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT"], rows)
}

fn price_row(name: String, price: &Price) -> [String; 5] {
    let cache_rate = |rate: Option<f64>| rate.map_or("default".to_owned(), |rate| format!("${rate}"));
    let Price { input, output, cache_read, cache_write } = *price;
    [name, format!("${input}"), cache_rate(cache_read), cache_rate(cache_write), format!("${output}")]
}
