//! The chart of takes on one bucket.

use plotters::prelude::*;

pub struct Bar {
    pub name: &'static str,
    pub threads: u64,
    pub millions: f64,
}

pub fn draw(bars: &[Bar]) -> Result<(), Box<dyn std::error::Error>> {
    let path = format!("{}/takes.svg", crate::DOCS);
    let canvas = SVGBackend::new(&path, (900, 220)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let longest = bars.iter().map(|bar| bar.millions).fold(0.0, f64::max);
    let font: TextStyle<'_> = ("sans-serif", 17).into();
    for (panel, (threads, title)) in
        canvas.split_evenly((1, 2)).iter().zip([(1, "1 thread"), (2, "2 threads on one bucket")])
    {
        panel.draw_text(
            &format!("{title}: million takes a second"),
            &("sans-serif", 20).into(),
            (14, 14),
        )?;
        for (row, bar) in (0..).zip(bars.iter().filter(|bar| bar.threads == threads)) {
            let (top, end) = (48 + 33 * row, 150 + (250.0 * bar.millions / longest) as i32);
            let colour = if row == 0 { RGBColor(40, 100, 200) } else { RGBColor(170, 175, 185) };
            panel.draw_text(bar.name, &font, (14, top + 6))?;
            panel.draw(&Rectangle::new([(150, top), (end, top + 24)], colour.filled()))?;
            panel.draw_text(&format!("{:.0}", bar.millions), &font, (end + 6, top + 6))?;
        }
    }
    Ok(canvas.present()?)
}
