"""The words and patterns that mark a question and its answer, in the supported languages."""

import re

QUESTION_WORDS = (
    "question questions frage fragen pregunta preguntas pergunta perguntas domanda domande vraag "
    "vragen pytanie pytania fråga frågor spørgsmål spørsmål kysymys otázka kérdés întrebare soru "
    "ερώτηση вопрос вопросы питання pertanyaan 问题 問題 質問 질문"
).split()
ANSWER_WORDS = (
    "answer answers antwort antworten réponse réponses respuesta respuestas resposta respostas "
    "risposta risposte antwoord antwoorden odpowiedź odpowiedzi svar vastaus odpověď válasz "
    "răspuns cevap απάντηση ответ ответы відповідь jawaban 答案 回答 답변"
).split()

QUESTION_MARKS = "?\N{FULLWIDTH QUESTION MARK}\N{ARABIC QUESTION MARK}"
_COLON = ":\N{FULLWIDTH COLON}"
# "Q:", "Q3.", "Question 3 -" and "Frage:". A letter that may also number a list needs a colon.
QUESTION_LABEL = re.compile(
    rf"(?:(?i:{'|'.join(QUESTION_WORDS)}|ques|q)[ .#-]{{0,2}}[\d.]*"
    rf"(?: ?[{_COLON})](?!\?)|\.(?!\d)| -(?= )|$)"
    rf"|Q ?\d[\d.]*(?= )|[FPDV问問\u0412] ?\d* ?[{_COLON}](?![\\/]))\s*"
)
ANSWER_LABEL = re.compile(
    rf"(?:(?i:{'|'.join(ANSWER_WORDS)}|ans)|[AR答\u041e])"
    rf" ?\d*(?: ?[{_COLON}](?![\\/])|[.)](?!\w)| -(?= )|$)\s*"
)
# "3.", "(3)" and "3 -", or "3.1" unless it is a version in the middle of a sentence.
NUMBER = re.compile(
    r"\(?(\d{1,3}(?:\.\d{1,3})*+)(?:[.):、](?!\d)| -(?= )"
    r"|(?:(?<=\.\d)|(?<=\.\d\d))(?=\s++[^a-z]))\s*"
)
FAQ_NAME = re.compile(
    r"(?<![a-z])(?:f\.?a\.?qs?|q ?(?:&|and|n) ?a|questions|fragen|preguntas|perguntas|domande"
    r"|vragen|pytania|вопросы)(?![a-z])|常[见見][问問][题題]|よくある",
    re.IGNORECASE,
)
ONLY_FAQ_NAME = re.compile(
    rf"(?:{FAQ_NAME.pattern}|\W|frequently|commonly|asked|and|answers|häufige?|gestellte"
    r"|frecuentes|fréquentes|foire aux|frequentes|frequenti|veelgestelde)++",
    re.IGNORECASE,
)

# A question mark may be followed by a closing quote, an icon or an aside in brackets.
_QUESTION_END = re.compile(rf"[{QUESTION_MARKS}](?:[^\w,<>]{{0,8}}|\s*\([^()]{{0,80}}\)\W{{0,3}})$")
_QUESTION_LIKE = re.compile(
    rf"[{QUESTION_MARKS}](?!\w+=)|^\W*(?:[\d.)]+ )?"
    r"(?:how|what|why|when|where|who|which|can|could|do|does|is|are|will|should|i|my)\b.*\s.*\s",
    re.IGNORECASE,
)
_UNPUNCTUATED_QUESTION = re.compile(
    r"(?:(?:How|What|Why|When|Where|Who|Which)(?: \w+)? (?:do|does|can|is|are|should|will)"
    r"|(?:Can|Do|Does|Is|Are|Will|Should) (?:I|you|we|it|my|there)) [^.:!\n]{3,100}"
)


def has_question_mark(text: str) -> bool:
    """Return whether `text` ends in a question mark."""
    return bool(_QUESTION_END.search(text))


def is_unpunctuated_question(text: str) -> bool:
    """Return whether `text` is a question with no final punctuation, such as "How do I pay"."""
    return bool(_UNPUNCTUATED_QUESTION.fullmatch(text))


def is_question_like(text: str) -> bool:
    """Return whether `text` contains a question mark, or starts like "How to pay by card"."""
    return bool(_QUESTION_LIKE.search(text[:500]))
