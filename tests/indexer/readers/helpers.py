import io
import zipfile

import xlsxwriter


def get_pairs(rows):
    return [(row.question, row.answer) for row in rows]


def build_workbook(merge=None, **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            if merge:
                sheet.merge_range(merge, "")
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


def build_message(subject, body="", **headers):
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    head = "\n".join([f"Subject: {subject}", "From: list@example.org", *lines])
    return f"From list@example.org Mon Jan  1 10:00:00 2024\n{head}\n\n{body}\n\n"


def build_xml(root, *rows):
    body = "".join(f"<row {row} />\n" for row in rows)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<{root}>\n{body}</{root}>\n'


def build_eml(subject, body="", **headers):
    return build_message(subject, body, MIME_Version="1.0", **headers).partition("\n")[2]


def build_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def build_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def build_paragraph(text, style="Normal", more_runs=""):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr>{build_run(text)}{more_runs}</w:p>'


def build_docx(*blocks, styles="", comments=""):
    namespace = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    body = f"<w:body>{''.join(blocks)}</w:body>"
    return build_zip(
        {
            "word/document.xml": f"<w:document {namespace}>{body}</w:document>",
            "word/styles.xml": f"<w:styles {namespace}>{styles}</w:styles>",
            "word/comments.xml": f"<w:comments {namespace}>{comments}</w:comments>",
        }
    )


def build_pdf(pages, bookmarks=(), annotation=""):
    """Return a PDF of `pages`, each a list of (text, style), with (title, page index) `bookmarks`.

    The style "wrapped" continues a paragraph, and "footer" is at the bottom of the page.
    """
    fonts = {"title": "/B 20", "bold": "/B 10"}
    first_page, first_bookmark = 4, 4 + 2 * len(pages)
    kids = " ".join(f"{first_page + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R/Outlines 3 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>",
        f"<</First {first_bookmark} 0 R>>" if bookmarks else "<<>>",
    ]
    for lines in pages:
        y, content = 800, ""
        for text, style in lines:
            y = 20 if style == "footer" else y - (12 if style == "wrapped" else 30)
            content += f"BT {fonts.get(style, '/R 10')} Tf 50 {y} Td ({text}) Tj ET\n"
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents {len(objects) + 2} 0 R"
            f"/Annots[<</Subtype/Text/Rect[9 9 99 99]/Contents({annotation})>>]/Resources<</Font<<"
            "/R<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"
            "/B<</Type/Font/Subtype/Type1/BaseFont/Helvetica-Bold>>>>>>>>"
        )
        objects.append(f"<</Length {len(content)}>>stream\n{content}endstream")
    for number, (title, page_index) in enumerate(bookmarks, 1):
        sibling = f"/Next {first_bookmark + number} 0 R" if number < len(bookmarks) else ""
        objects.append(f"<</Title({title})/Dest[{first_page + 2 * page_index} 0 R/Fit]{sibling}>>")
    # PDFium rebuilds the missing cross-reference table.
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF\n".encode()
