//! Three visitors, each in a real Chromium of their own.

use std::collections::HashSet;

use herd_tests::program::Program;

use crate::chromium::Chromium;
use crate::storefront;

const ENGLISH: [&str; 2] = ["Things for the home", "€49.00"];
const GERMAN: [&str; 2] = ["Dinge für zu Hause", "49,00 €"];
const NAMES: [&str; 3] = ["Visitor A", "Visitor B", "<b>Visitor C</b>"];

/// A browser with the cookies of two known trackers, and of one that the cache has never heard of.
async fn visitor(shop: &Program, languages: &str) -> Chromium {
    let browser = Chromium::start(shop.address, languages).await;
    for name in ["_ga", "_fbp", "some_tracker"] {
        browser.set_cookie(name, &rand::random::<u32>().to_string()).await;
    }
    browser
}

async fn assert_front_page(browser: &Chromium, served: &str, [heading, price]: [&str; 2]) {
    let shown = [browser.text("#cache").await, browser.text("h1").await, browser.text(".price").await];
    assert_eq!(shown, [served, heading, price]);
}

/// Returns the price of the one product that htmx puts in the page.
async fn search(browser: &Chromium, text: &str) -> String {
    browser.evaluate("window.isSamePage = true").await;
    browser.type_into("[name=q]", text).await;
    browser.until("window.isSamePage && document.querySelectorAll('.card').length == 1").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('header').length").await, 1);
    browser.text(".price").await
}

async fn anonymous_visitors_share_a_page_in_each_language([a, b, c]: &[Chromium; 3]) {
    a.open("/").await;
    assert_front_page(a, "miss", ENGLISH).await;
    b.open("/").await;
    assert_front_page(b, "miss", GERMAN).await;
    c.open("/?utm_source=mail").await;
    assert_front_page(c, "hit", ENGLISH).await;
    assert_eq!(c.evaluate("document.cookie.split('; ').length").await, 3);
    c.screenshot("anonymous").await;

    for language in [GERMAN, ENGLISH] {
        c.follow("#language").await;
        assert_front_page(c, "hit", language).await;
    }
    c.open("/?gclid=1").await;
    // One letter is one request, however slowly it is typed. Only the mug has a g.
    for (browser, served) in [(a, "miss"), (c, "hit")] {
        assert_eq!([search(browser, "g").await, browser.text("#cache").await], ["€12.50", served]);
    }
    a.screenshot("search").await;
    a.open("/?q=g").await;
    assert_front_page(a, "miss", [ENGLISH[0], "€12.50"]).await;
    // The browser's own cache must not confuse the two either.
    a.evaluate("fetch('/?q=g', {headers: {'hx-request': 'true'}}).then(reply => reply.text())").await;
    a.follow(".card").await;
    a.back().await;
    assert_eq!(a.text("h1").await, ENGLISH[0]);
}

async fn each_signs_in_and_gets_their_own_page_without_a_query(visitors: &[Chromium; 3]) {
    let queries = visitors[0].text("#queries").await;
    for (browser, name) in visitors.iter().zip(NAMES) {
        browser.follow("header [href='/sign-in']").await;
        browser.type_into("[name=name]", name).await;
        browser.screenshot("sign-in").await;
        browser.follow("#sign-in button").await;
    }
    let mut tokens = HashSet::new();
    for ((browser, name), language) in visitors.iter().zip(NAMES).zip([ENGLISH, GERMAN, ENGLISH]) {
        browser.open("/").await;
        assert_front_page(browser, "bypass", language).await;
        assert_eq!([browser.text("#name").await, browser.text("#queries").await], [name, &queries]);
        tokens.insert(browser.evaluate("document.querySelector('[name=token]').value").await.to_string());

        browser.follow(".card").await;
        browser.follow("#buy button").await;
        assert_eq!(browser.text("th.price").await, language[1]);
    }
    assert_eq!(tokens.len(), 3);
}

async fn a_new_price_shows_everywhere([a, b, c]: &[Chromium; 3]) {
    c.follow("#sign-out button").await;
    assert_front_page(c, "hit", ENGLISH).await;
    assert_eq!(search(c, "p").await, "€49.00");

    a.open("/products/1").await;
    a.type_into("[name=price]", "39.90").await;
    a.follow("#reprice button").await;
    assert_eq!(a.text(".price").await, "€39.90");
    a.screenshot("product").await;

    b.open("/basket").await;
    assert_eq!(b.text("th.price").await, "39,90 €");
    b.screenshot("basket").await;
    for served in ["miss", "hit"] {
        c.follow("#home").await;
        assert_front_page(c, served, [ENGLISH[0], "€39.90"]).await;
    }
    assert_eq!(search(c, "p").await, "€39.90");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn three_visitors_with_analytics_cookies_use_the_whole_shop() {
    let shop = storefront().await;
    let visitors =
        [visitor(&shop, "en-US,en").await, visitor(&shop, "de-DE,de").await, visitor(&shop, "fr,en-GB").await];

    anonymous_visitors_share_a_page_in_each_language(&visitors).await;
    each_signs_in_and_gets_their_own_page_without_a_query(&visitors).await;
    a_new_price_shows_everywhere(&visitors).await;

    for browser in visitors {
        assert_eq!(browser.complaints().await, [""; 0]);
        // That silence counts only if the policy is in force, and a blocked script would have been heard.
        browser.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: '1'}))").await;
        herd_tests::wait_for("a complaint", async || {
            browser.complaints().await.concat().contains("Content Security Policy")
        })
        .await;
        browser.quit().await;
    }
}
